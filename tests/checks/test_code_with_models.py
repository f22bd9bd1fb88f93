"""How a model, a release, a comment and a file's form bear on the checks of source code."""

import shutil
from pathlib import Path

import pytest

import tiny_models
from commands import EXAMPLES, check, faults, only_fault, outcome, run

BUFFERS = (EXAMPLES / "buffers.py").read_text()
FAULTY_LINE = next(number for number, line in enumerate(BUFFERS.split("\n"), 1) if "abs(" in line)


def test_the_same_code_is_an_error_nothing_or_a_warning():
    static = tiny_models.save("(float[1,6] x) => (float[1,6] y)", "y = Relu(x)")
    with_dynamic = only_fault(check(tiny_models.sound(), EXAMPLES / "buffers.py"))
    assert with_dynamic.severity == "error"
    assert 'context.set_input_shape("x", (batch, 4, 6))' in with_dynamic.fix_code
    assert "384 bytes" in with_dynamic.proof[0]
    assert not faults(check(static, EXAMPLES / "buffers.py"))
    alone = only_fault(check(EXAMPLES / "buffers.py"))
    assert alone.severity == "warning"
    assert "if the engine has a dynamic axis" in alone.proof[-1]


def test_the_corrected_call_fits_the_release_and_the_language():
    source = EXAMPLES / "switch_profile.cpp"
    assert "engine->getNbBindings()" in only_fault(check(source, target="8.5")).fix_code
    assert {each.check for each in faults(check(source, target="10.3"))} == {"api-version-mismatch"}


RUN = """
import numpy as np
def run(engine, ids, mask):
    context = engine.create_execution_context()
    ids = np.ascontiguousarray(ids, dtype=np.{dtype})
    context.set_input_shape("ids", ids.shape)
    context.set_tensor_address("ids", ids.ctypes.data)
    {more}
    context.execute_async_v3(0)
"""
REST = (
    'context.set_input_shape("mask", mask.shape); context.set_tensor_address("mask", 1); '
    'context.set_tensor_address("y", 2)'
)


@pytest.mark.parametrize(
    ("dtype", "more", "target", "expected"),
    [
        ("int64", REST, "10.3", []),
        ("int32", REST, "8.6", []),
        ("int64", REST, "8.6", ['"ids" is int32 in the engine, but its buffer is int64']),
        ("int64", REST.partition("; ")[2], "10.3", ['the context runs with no shape for "mask"']),
        ("int64", REST.rpartition("; ")[0], "10.3", ['the context runs with no address for "y"']),
    ],
)
def test_names_and_types_come_from_the_model(dtype, more, target, expected):
    model = tiny_models.save(
        "(int64[batch,4] ids, int64[batch,4] mask) => (int64[batch,4] y)", "y = Mul(ids, mask)"
    )
    Path("run.py").write_text(RUN.format(dtype=dtype, more=more))
    assert [each.message for each in faults(check(model, "run.py", target=target))] == expected


@pytest.mark.parametrize(
    ("comment", "count"),
    [
        ("ignore[negative-volume]", 0),
        ("ignore[a, negative-volume]", 0),
        ("ignore[batch-mixing]", 1),
    ],
)
def test_a_comment_silences_one_check_on_one_line(comment, count):
    Path("a.py").write_text(BUFFERS.replace("(name)))", f"(name)))  # trtdoctor: {comment}"))
    assert len(check("a.py").findings) == count


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(("name", "line"), [("buffers.py", FAULTY_LINE), ("switch_profile.cpp", 6)])
def test_the_encoding_changes_nothing(encoding, name, line):
    text = (EXAMPLES / name).read_text().replace("Faulty", "F\u00e4ulty\x0c").replace("\n", "\r\n")
    Path(name.upper()).write_bytes(text.encode(encoding))
    assert only_fault(check(name.upper(), target="8.5")).locations[0].line == line


def test_a_folder_is_walked_past_ignored_and_broken_files():
    for folder in ("src/app", "src/vendor"):
        Path(folder).mkdir(parents=True)
        shutil.copy(EXAMPLES / "buffers.py", folder)
    Path("src/.gitignore").write_text("vendor/\n")
    Path("src/a_broken.py").write_text("import tensorrt\ndef (:\n")
    done = run("check", "src", "--fail-on", "warning")
    assert done.returncode == 1
    assert "src/app/buffers.py" in done.stdout
    assert "vendor/buffers.py" not in done.stdout
    assert "left out: src/vendor: git ignores it" in done.stdout
    assert "1 input left out" in done.stdout


def test_source_is_never_executed():
    for name in ("onnx.py", "numpy.py", "infer.py"):
        Path(name).write_text("import tensorrt as trt\nopen('ran', 'w')\ntrt.Runtime(None)\n")
    assert not faults(check(tiny_models.sound(), "."))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("deep.py", "import tensorrt\nx = " + "1 + " * 50_000 + "1"),
        (
            "deep.cpp",
            "void f(nvinfer1::ICudaEngine* e) {"
            + "{" * 50_000
            + "e->getNbBindings();"
            + "}" * 50_001,
        ),
        ("huge.py", "import tensorrt\n" + "x = 1\n" * 1_500_000),
    ],
    ids=["python", "c++", "size"],
)
def test_source_beyond_the_limits_is_skipped(name, text):
    Path(name).write_text(text)
    skipped = outcome(check(name), "negative-volume")
    assert skipped.outcome == "skipped"
    assert "too deeply" in skipped.reason or "limit" in skipped.reason
