"""Plan files, with no GPU and no TensorRT. The headers follow layouts seen in real plans."""

import pickle
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny_models
from commands import check, faults, only_fault, outcome
from trtdoctor._inputs.plan import parse_header
from trtdoctor._inputs.readers import PLAN_MAGICS


def plan_85(size=1000):
    return (
        b"ptrt" + bytes(4) + (232).to_bytes(8, "little") + (size - 24).to_bytes(8, "little")
    ).ljust(size, b"\0")


def plan_10(release=(10, 3, 0, 26)):
    return (b"ftrt" + bytes(12) + (1000).to_bytes(8, "little") + bytes(release)).ljust(1000, b"\0")


def plan_71():
    release = b"".join(b"\x02\x00\x01\x00" + bytes([number]) for number in (7, 1, 3, 4))
    return (b"ptrt" + bytes(8) + (976).to_bytes(12, "little") + release).ljust(1000, b"\0")


def checked(data, **options):
    Path("model.engine").write_bytes(data)
    return check("model.engine", **options)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "an empty file"),
        (plan_85()[:600], "600 of 1,000 bytes"),
        (plan_10()[:600], "600 of 1,000 bytes"),
        (plan_71()[:600], "600 of 1,000 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickle.dumps({"engine": plan_85()}), "pickle"),
        (
            tiny_models.build("(float[1] x) => (float[1] y)", "y = Relu(x)").SerializeToString(),
            "an ONNX model",
        ),
    ],
)
def test_a_file_that_is_no_plan_is_called_what_it_is(data, words):
    finding = only_fault(checked(data))
    assert (finding.check, finding.severity) == ("invalid-engine", "error")
    assert words in finding.message


@pytest.mark.parametrize(
    ("data", "target", "severity"),
    [
        (plan_85(), "8.5", None),
        (plan_85(), "10.3", "error"),
        (plan_10(), "10", None),
        (plan_10(), "10.8", "warning"),
        (plan_10(), "rtx", "error"),
        (plan_10(), "11", "warning"),
        (plan_10((8, 6, 1, 6)), "10.3", "warning"),
        (plan_10((8, 6, 1, 6)), "11", "error"),
        (plan_71(), "7.1", None),
        (plan_71(), "8.5", "error"),
    ],
)
def test_the_release_is_held_against_the_target(data, target, severity):
    found = [(each.check, each.severity) for each in faults(checked(data, target=target))]
    assert found == [("engine-version-mismatch", severity)] * bool(severity)


def test_with_no_release_to_compare_the_check_is_skipped():
    assert outcome(checked(plan_85()), "engine-version-mismatch").outcome == "skipped"


def test_a_wrapped_plan_is_unwrapped():
    metadata = b'{"stride": 32}'
    result = checked(len(metadata).to_bytes(4, "little") + metadata + plan_10(), target="8.6")
    assert "built by TensorRT 10.3.0.26" in only_fault(result).message
    assert any("Ultralytics" in each.message for each in result.findings)


def test_an_unknown_header_is_never_called_corrupt():
    assert checked(b"abcd" * 100).verdict == "pass"


@settings(derandomize=True, database=None)
@given(st.sampled_from([b"", *PLAN_MAGICS]), st.binary(max_size=80), st.integers(0, 1 << 40))
def test_any_bytes_give_a_consistent_header(magic, rest, size):
    header = parse_header(magic + rest, size)
    assert header.known == ((magic + rest)[:4] in PLAN_MAGICS)
    assert not (header.mix_up and (header.known or header.release))


@settings(derandomize=True, database=None)
@given(st.integers(4, 999))
def test_every_cut_of_a_plan_is_truncated(length):
    assert parse_header(plan_85()[:length][:256], length).truncated
