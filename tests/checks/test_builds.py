"""What the real parser and builder of TensorRT-RTX say."""

import subprocess

import pytest

import tiny_models
from commands import EXAMPLES, check, faults, linux_only, needs_rtx, only_fault, outcome, run
from tiny_models import save

pytestmark = needs_rtx

SQUARES = "(float[batch,3,3] x) => (float[?] y)"


def test_the_bundled_example_builds_and_fails():
    result = check(EXAMPLES / "frozen.onnx", backend="rtx", require=["build"])
    assert only_fault(result).locations[0].node == "/head/Reshape"
    assert "TensorRT-RTX" in result.subjects[0].stages[1].detail


def test_several_profiles_build():
    result = check(
        tiny_models.sound(),
        backend="rtx",
        profiles=[{"opt": "x:1x4x6"}, {"min": "x:2x4x6", "max": "x:8x4x6"}],
    )
    assert outcome(result, "engine-build-failed").outcome == "passed"


@pytest.mark.parametrize(("target", "severity"), [(None, "warning"), ("rtx", "error")])
def test_every_refused_node_is_named_at_once(target, severity):
    path = save(SQUARES, "one = Det(x); r = Relu(x); two = Det(r); y = Add(one, two)")
    finding = only_fault(check(path, backend="rtx", target=target))
    assert (finding.check, finding.severity) == ("unsupported-op", severity)
    assert [place.node for place in finding.locations] == ["one", "two"]
    assert "TensorRT-RTX" in finding.message


def test_a_gap_of_the_stand_in_is_only_a_note():
    result = check(save("(float[batch,3] x) => (int64[2,n] y)", "y = NonZero(x)"), backend="rtx")
    assert not faults(result)
    assert "unsupported-op" in {each.check for each in result.findings}
    assert not result.subjects[0].stages[1].ran


@pytest.mark.parametrize(("op", "severity"), [("Decode", "warning"), ("EfficientNMS_TRT", "info")])
def test_a_missing_plugin_is_named(op, severity):
    result = check(
        save(SQUARES, f"r = Relu(x); y = custom.{op}(r)"), backend="rtx", select=["missing-plugin"]
    )
    assert [(each.severity, each.locations[0].node) for each in result.findings] == [
        (severity, "y")
    ]


def test_a_failed_build_is_a_symptom_of_the_baked_batch():
    path = save(tiny_models.ROWS, "y = Reshape(x, t)", t=[1, 24])
    finding = only_fault(check(path, backend="rtx"))
    assert finding.check == "static-output-batch"
    assert any("cannot build" in (place.note or "") for place in finding.locations)


def test_a_required_stage_that_cannot_run_gives_exit_3():
    done = run("check", tiny_models.sound(), "--backend", "rtx", "--require", "engine-run")
    assert done.returncode == 3
    assert "required stage engine-run did not run" in done.stdout


def test_a_file_that_is_no_plugin_library_is_a_usage_error():
    done = run("check", tiny_models.sound(), "--backend", "rtx", "--plugins", tiny_models.frozen())
    assert (done.returncode, "cannot be loaded" in done.stderr) == (2, True)


@linux_only
def test_a_crash_in_the_tensorrt_process_is_reported_and_the_report_is_written(tmp_path):
    source = "#include <stdlib.h>\n__attribute__((constructor)) static void boom(void) { abort(); }"
    subprocess.run(
        ["gcc", "-shared", "-x", "c", "-", "-o", "boom.so"], input=source, text=True, check=True
    )
    done = run("check", tiny_models.sound(), "--backend", "rtx", "--plugins", "boom.so")
    assert done.returncode == 3
    assert "SIGABRT" in done.stdout
    assert "SIGABRT" in (tmp_path / "trtdoctor-report.html").read_text()
