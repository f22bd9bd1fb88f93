"""The baseline as a contract."""

from pathlib import Path

import pytest

import tiny_models
from commands import check, faults, run
from trtdoctor import reports

BEFORE = ("(float[batch,6] x) => (float[batch,n] y)", "y = MatMul(x, w)")


def model(signature, body, width=8):
    return tiny_models.save(signature, body, w=tiny_models.weights(6, width))


def changes(before, after, then=None, now=None, **options):
    Path("old.json").write_text(reports.json.render(check(model(*before), profiles=then)))
    return faults(check(model(*after), baseline="old.json", profiles=now, **options))


@pytest.mark.parametrize(
    ("after", "message", "proof"),
    [
        (
            ("(float[1,6] x) => (float[1,8] y)", BEFORE[1]),
            'input "x" is no longer dynamic: axis 0 is fixed at 1',
            ('before: "x" float32 (batch, 6)', 'after: "x" float32 (1, 6)'),
        ),
        (
            ("(float[batch,6] z) => (float[batch,n] y)", "y = MatMul(z, w)"),
            'input "x" is now called "z"',
            None,
        ),
        (
            ("(float[batch,6] x) => (float[batch,n] z)", "z = MatMul(x, w)"),
            'output "y" is now called "z"',
            None,
        ),
        (
            (
                "(float[batch,6] x, float[batch,6] m) => (float[batch,n] y)",
                "s = Add(x, m); y = MatMul(s, w)",
            ),
            '"m" float32 (batch, 6) is a new input, which callers do not supply',
            None,
        ),
        (
            ("(float16[batch,6] x) => (float[batch,n] y)", "c = Cast<to=1>(x); y = MatMul(c, w)"),
            'input "x" is float16, and was float32',
            None,
        ),
        (
            (*BEFORE, 9),
            'output "y" has another shape',
            ("before: (1, 8) at batch 1", "after: (1, 9) at batch 1"),
        ),
    ],
)
def test_a_breaking_change_is_one_error(after, message, proof):
    (finding,) = changes(BEFORE, after)
    assert (finding.check, finding.severity, finding.message) == (
        "interface-changed",
        "error",
        message,
    )
    assert finding.proof == (proof or finding.proof)


def test_a_removed_output_and_another_size_are_errors():
    two = ("(float[batch,6] x) => (float[batch,6] y, float[batch,6] z)", "y = Relu(x); z = Tanh(x)")
    one = ("(float[batch,7] x) => (float[batch,7] y)", "y = Relu(x)")
    assert [each.message for each in changes(two, one)] == [
        'input "x" has another size: axis 1 is 7 and was 6',
        'output "z" was removed',
        'output "y" has another size: axis 1 is 7 and was 6',
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("(float[1,6] x) => (float[1,8] y)", BEFORE[1]), BEFORE),
        (BEFORE, ("(float[N,6] x) => (float[N,8] y)", BEFORE[1])),
        (
            BEFORE,
            (
                "(float[batch,6] x) => (float[batch,n] y, float[batch,6] z)",
                f"{BEFORE[1]}; z = Relu(x)",
            ),
        ),
    ],
    ids=["made dynamic", "declared anew", "new output"],
)
def test_a_widening_passes(before, after):
    assert changes(before, after) == []


def test_new_weights_may_change_a_size_that_the_data_decides():
    signature = "(float[batch,6] x) => (int64[2,n] y)"
    body = "h = MatMul(x, w); r = Relu(h); y = NonZero(r)"
    assert changes((signature, body), (signature, body, 30)) == []


def profiles(*spans):
    return [{"min": f"x:{low}x6", "max": f"x:{high}x6", "opt": f"x:{low}x6"} for low, high in spans]


@pytest.mark.parametrize(
    ("now", "lost"),
    [
        (profiles((1, 4)), "5 to 8"),
        (profiles((2, 9)), "1"),
        (profiles((1, 3), (6, 8)), "4 to 5"),
        (profiles((1, 4), (5, 16)), None),
        (None, None),
    ],
)
def test_profiles_must_admit_together_what_they_did(now, lost):
    expected = [f'the profiles no longer admit {lost} on axis 0 of input "x"'] if lost else []
    assert [each.message for each in changes(BEFORE, BEFORE, profiles((1, 8)), now)] == expected


def test_guessed_profiles_are_no_contract():
    assert changes(BEFORE, BEFORE, batch_sizes=[1, 2]) == []


def test_a_saved_result_is_compared_too_unless_the_check_was_off():
    static = ("(float[1,6] x) => (float[1,8] y)", BEFORE[1])
    assert changes(BEFORE, static, ignore=["interface-changed"]) == []
    for ignore, code in ((None, 1), (["interface-changed"], 0)):
        Path("new.json").write_text(reports.json.render(check("model.onnx", ignore=ignore)))
        assert run("report", "new.json", "--baseline", "old.json").returncode == code


def test_curing_a_known_fault_breaks_no_contract():
    Path("old.json").write_text(reports.json.render(check(tiny_models.frozen("model.onnx"))))
    assert faults(check(tiny_models.sound("model.onnx"), baseline="old.json")) == []


def test_an_output_that_froze_its_inputs_length_is_an_error():
    before = ("(float[batch,seq,6] x) => (float[batch,seq,8] y)", BEFORE[1])
    after = ("(float[batch,seq,6] x) => (float[batch,4,8] y)", BEFORE[1])
    found = [each.message for each in changes(before, after) if each.check == "interface-changed"]
    assert found == ['output "y" is no longer dynamic: axis 1 is fixed at 4']
