"""Real engines on a real GPU."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tiny_models
from commands import faults, only_fault, outcome
from on_gpu import RTX, check, from_environment

pytestmark = pytest.mark.gpu

needs_nonzero = pytest.mark.skipif(RTX, reason="TensorRT-RTX has no NonZero")
TWO_PROFILES = [
    {"min": "x:1x4x6", "opt": "x:1x4x6", "max": "x:4x4x6"},
    {"min": "x:2x4x6", "opt": "x:6x4x6", "max": "x:8x4x6"},
]


def build_plan(model, path="model.engine", batches=((1, 1, 4), (2, 6, 8))):
    """Builds with Polygraphy's command line, as a user would."""
    shapes = [
        word
        for profile in batches
        for corner, batch in zip(("min", "opt", "max"), profile, strict=True)
        for word in (f"--trt-{corner}-shapes", f"x:[{batch},4,6]")
    ]
    start = "import sys; from polygraphy.tools._main import main; sys.exit(main())"
    subprocess.run(
        [
            sys.executable,
            "-c",
            start,
            "convert",
            str(model),
            "-o",
            str(path),
            "--convert-to",
            "trt",
            *shapes,
            *([] if RTX else ["--tactic-sources"]),
        ],
        env={**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": str(int(RTX))},
        check=True,
        capture_output=True,
    )
    return Path(path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    model = tiny_models.sound(folder / "sound.onnx")
    return model, build_plan(model, folder / "sound.engine")


def compared(result):
    return [
        (run.profile, run.batch) for run in result.subjects[0].engine_runs if run.outputs[0].rows
    ]


@pytest.mark.parametrize("fp16", [False, True])
def test_a_correct_engine_passes_at_each_batch_size(fp16):
    result = check(tiny_models.sound(), fp16=fp16, require=["engine-run"])
    assert not faults(result)
    assert compared(result) == [(0, 1), (0, 2), (0, 3), (0, 4)]


@pytest.mark.parametrize("fp16", [False, True])
def test_each_batch_runs_under_every_profile_that_admits_it(fp16):
    result = check(tiny_models.sound(), fp16=fp16, profiles=TWO_PROFILES)
    assert not faults(result)
    assert compared(result) == [
        (0, 1),
        (0, 2),
        (0, 3),
        (0, 4),
        (1, 2),
        (1, 3),
        (1, 4),
        (1, 6),
        (1, 8),
    ]


def test_several_inputs_and_integer_outputs_pass():
    model = tiny_models.save(
        "(int64[batch,seq] ids, float[batch,8] bias) => (float[batch,8] y, int64[batch] label)",
        "e = Gather(table, ids); m = ReduceMean<axes=[1], keepdims=0>(e); y = Add(m, bias); "
        "label = ArgMax<axis=1, keepdims=0>(y)",
        table=tiny_models.weights(20, 8),
    )
    result = check(model)
    assert not faults(result)
    assert outcome(result, "output-mismatch").outcome == "passed"


@needs_nonzero
def test_a_data_dependent_output_passes():
    model = tiny_models.save(
        "(float[batch,600] x) => (int64[2,n] y)", "p = Greater(x, zero); y = NonZero(p)", zero=0.0
    )
    result = check(model)
    assert not faults(result)
    assert outcome(result, "output-mismatch").outcome == "passed"


def test_an_engine_from_other_weights_fails(built):
    result = check(tiny_models.sound(seed=1), built[1])
    assert only_fault(result).check == "output-mismatch"
    assert "differs from this model in its weights" in only_fault(result).fix
    assert any("assumed" in note for note in result.subjects[0].assumptions)
    if keep := os.environ.get("TRTDOCTOR_TEST_RECORD"):
        Path(keep).write_text(json.dumps(result.to_dict()))


def test_one_wrong_row_is_named(built):
    """The model differs from the engine's only for the third sample of a batch."""
    model = tiny_models.save(
        tiny_models.ROWS,
        "h = MatMul(x, w); f = Flatten(h); n = Shape<end=1>(x); gain = Slice(gains, zero, "
        "n); y = Mul(f, gain)",
        w=tiny_models.weights(6, 128),
        gains=[[1.0], [1.0], [1.5], *[[1.0]] * 5],
        zero=[0],
    )
    finding = only_fault(check(model, built[1], select=["output-mismatch"], locate=False))
    assert "row 2 at batch 3" in finding.message


def test_a_frozen_output_is_caught_although_engine_and_reference_agree():
    result = check(tiny_models.frozen())
    assert only_fault(result).check == "static-output-batch"
    assert outcome(result, "output-mismatch").outcome == "passed"


def test_an_engine_of_another_model_is_not_compared(built):
    other = tiny_models.save("(float[batch,3] a) => (float[batch,3] b)", "b = Relu(a)")
    result = check(other, built[1])
    assert only_fault(result).check == "engine-model-mismatch"
    assert outcome(result, "output-mismatch").outcome == "skipped"


def test_an_engine_alone_shows_mixing():
    model = tiny_models.save(
        "(float[batch,4,6] x) => (float[batch,4,6] y)", "y = Softmax<axis=0>(x)"
    )
    assert only_fault(check(build_plan(model, batches=[(1, 2, 4)]))).check == "batch-mixing"


def test_an_overflow_that_the_engine_shows_is_an_error():
    model = tiny_models.save(
        "(float16[batch,8] x) => (float16[batch,8] y)",
        "y = MatMul(x, w)",
        w=np.full((8, 8), 6e4, np.float16),
    )
    assert only_fault(check(model, fp16=True)).check == "fp16-overflow"


def test_a_wrapped_plan_is_unwrapped_and_a_damaged_one_is_a_finding(built):
    plan, metadata = built[1].read_bytes(), b'{"task": "detect"}'
    Path("wrapped.engine").write_bytes(len(metadata).to_bytes(4, "little") + metadata + plan)
    assert outcome(check(built[0], "wrapped.engine"), "output-mismatch").outcome == "passed"
    Path("damaged.engine").write_bytes(plan[:64] + bytes(len(plan) - 64))
    assert only_fault(check("damaged.engine")).severity == "error"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("two_profiles", []),
        ("frozen_reshape", ["static-output-batch"]),
        ("merged_rows", ["static-output-batch"]),
    ],
)
@pytest.mark.skipif(RTX, reason="the plans are TensorRT 8.5's")
@pytest.mark.parametrize("with_model", [False, True])
def test_plans_from_an_h200(name, expected, with_model):
    folder = from_environment(
        "TRTDOCTOR_TEST_PLANS", "a folder with the TensorRT 8.5 reference plans"
    )
    result = check(
        *[folder / f"{name}.onnx"] * with_model, folder / f"{name}.engine", require=["engine-run"]
    )
    # On another Hopper card, they also earn gpu-mismatch's warning.
    assert [each.check for each in faults(result) if each.severity == "error"] == expected


def command(*arguments):
    subprocess.run([sys.executable, "-m", "trtdoctor", *map(str, arguments)], check=True)


def test_a_repaired_model_builds_and_matches():
    command("fix", tiny_models.merged(), "-o", "fixed.onnx")
    result = check("fixed.onnx")
    assert not faults(result)
    assert len(compared(result)) == 4


needs_cuda_python = pytest.mark.skipif(
    not importlib.util.find_spec("cuda"), reason="needs cuda-python"
)


def needs_binding_api():
    if RTX or int(importlib.import_module("tensorrt").__version__.split(".")[0]) > 8:
        pytest.skip("needs the binding API of TensorRT 8")


DRIVE_RUNNER = """
import sys, numpy as np
from runner import Runner
with Runner(sys.argv[1]) as runner:
    for batch in (1, 8, 2, 6, 3, 5, 4, 7, 1):
        x = np.random.default_rng(batch).standard_normal((batch, 4, 6), np.float32)
        np.savez(f"{batch}.npz", x=x, y=runner.run({"x": x})["y"])
        print(runner.context.active_optimization_profile, file=open("profiles.txt", "a"))
"""


@needs_cuda_python
@pytest.mark.parametrize("source", ["model", "engine", "model for 8.2"])
def test_a_generated_runner_matches_while_switching_profiles(built, source):
    model, plan = built
    if "8.2" in source:
        needs_binding_api()
    command(
        "scaffold",
        plan if source == "engine" else model,
        "-o",
        "runner.py",
        *(["--target", "8.2"] if "8.2" in source else ["--target", "rtx"] if RTX else []),
    )
    done = subprocess.run(
        [sys.executable, "-c", DRIVE_RUNNER, plan], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert Path("profiles.txt").read_text().split() == list("010101110")
    for batch in range(1, 9):
        saved = np.load(f"{batch}.npz")
        np.testing.assert_allclose(saved["y"], tiny_models.infer(model, x=saved["x"])[0], atol=1e-2)
    assert subprocess.run([sys.executable, "runner.py", plan]).returncode == 0


@needs_cuda_python
@needs_nonzero
def test_a_generated_runner_handles_a_data_dependent_output():
    model = tiny_models.save(
        "(float[batch,4,6] x) => (int64[3,n] y)", "p = Greater(x, zero); y = NonZero(p)", zero=0.0
    )
    command("scaffold", model, "-o", "runner.py")
    subprocess.run(
        [sys.executable, "-c", DRIVE_RUNNER, build_plan(model, batches=[(1, 2, 8)])], check=True
    )
    for batch in range(1, 9):
        saved = np.load(f"{batch}.npz")
        np.testing.assert_array_equal(saved["y"], np.nonzero(saved["x"] > 0))


PROGRAM = """
import sys
import numpy as np
import tensorrt as trt
from cuda.bindings import runtime as cudart

kinds = cudart.cudaMemcpyKind
logger = trt.Logger()
runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine(open(sys.argv[1], "rb").read())
x = np.load("x.npy")
first = engine.create_execution_context()
context = {context}
{select}
{set_shape}
y = np.zeros({size}, np.float32)
pointers = [cudart.cudaMalloc(x.nbytes)[1], cudart.cudaMalloc(y.nbytes)[1]]
cudart.cudaMemcpy(pointers[0], x.ctypes.data, x.nbytes, kinds.cudaMemcpyHostToDevice)
assert context.execute_v2({table})
cudart.cudaMemcpy(y.ctypes.data, pointers[1], y.nbytes, kinds.cudaMemcpyDeviceToHost)
np.save("y.npy", y)
"""
CORRECT = {
    "context": "engine.create_execution_context()",
    "select": "context.set_optimization_profile_async(1, 0)",
    "set_shape": "context.set_binding_shape(2, x.shape)",
    "size": "trt.volume(context.get_binding_shape(3))",
    "table": "[0, 0] + pointers",
}
MISTAKES = {
    "negative-volume": {"size": "abs(trt.volume(engine.get_binding_shape(3)))"},
    "unset-input-shapes": {"set_shape": "", "size": "len(x) * 512"},
    "profile-binding-index": {
        "set_shape": "context.set_binding_shape(0, x.shape)",
        "table": "pointers + [0, 0]",
    },
    "profile-not-selected": {"select": ""},
}


@needs_cuda_python
@pytest.mark.parametrize("mistake", [None, *MISTAKES])
def test_a_flagged_program_fails_and_the_fixed_one_works(built, mistake):
    needs_binding_api()
    model, plan = built
    Path("program.py").write_text(PROGRAM.format(**CORRECT | MISTAKES.get(mistake, {})))
    assert [each.check for each in faults(check(plan, "program.py"))] == [mistake] * bool(mistake)
    np.save("x.npy", x := tiny_models.weights(4, 4, 6))
    done = subprocess.run([sys.executable, "program.py", plan], capture_output=True, text=True)
    print(done.returncode, done.stderr[-600:])
    expected = tiny_models.infer(model, x=x)[0].ravel()
    produced = np.load("y.npy") if done.returncode == 0 else np.zeros(0)
    assert (produced.shape == expected.shape and np.allclose(produced, expected, atol=1e-2)) == (
        mistake is None
    )
