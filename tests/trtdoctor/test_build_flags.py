"""trtexec's build flags, under each release and under the real builder of TensorRT-RTX."""

import json
import subprocess
from pathlib import Path

import pytest

import tiny_models
from commands import check, faults, linux_only, needs_rtx, only_fault, run
from tiny_models import save
from trtdoctor import UsageError
from trtdoctor._options.build_flags import as_words, memory_pools, resolve
from trtdoctor._records.release import Release


@pytest.mark.parametrize(
    ("given", "release", "types", "built", "unhonoured"),
    [
        ("", "8.5", "", "", ""),
        ("", "8.5", "int8", "--int8", ""),
        ("", "8.6", "fp16 int8", "--fp16 --int8", ""),
        ("", "10.3", "fp16", "--stronglyTyped", ""),
        ("fp16", "10.3", "int8", "--fp16 --int8", ""),
        ("", "11", "int8", "", ""),
        ("best", "8.5", "", "--fp16 --int8", ""),
        ("best", "10.3", "", "--fp16 --bf16 --int8", ""),
        ("bf16 stronglyTyped noTF32", "8.5", "", "--noTF32", "--bf16 --stronglyTyped"),
        ("fp16 stronglyTyped", "10.3", "", "--stronglyTyped", "--fp16"),
        ("fp16 int8", "rtx", "", "", "--fp16 --int8"),
        ("int8 calib", "8.5", "", "", "--calib --int8"),
        ("fp16 layerPrecisions", "8.5", "", "--fp16", "--layerPrecisions"),
    ],
)
def test_each_release_gets_the_flags_that_it_needs_and_has(
    given, release, types, built, unhonoured
):
    recipe = resolve(dict.fromkeys(given.split(), ""), Release.parse(release), types.split())
    assert as_words(recipe.flags) == built.split()
    assert [reason.split()[0] for reason in recipe.unhonoured] == unhonoured.split()


def test_a_pool_is_in_mebibytes_unless_it_has_a_unit():
    sizes = [memory_pools(f"workspace:{size}")["WORKSPACE"] for size in ("2", "2MiB", "1.5G", "7B")]
    assert sizes == [2 << 20, 2 << 20, 3 << 29, 7]


@pytest.mark.parametrize(
    "option",
    [
        {"tactic_sources": "CUDNN"},
        {"tactic_sources": "-CUDDN"},
        {"mem_pool_size": "2048"},
        {"builder_optimization_level": 9},
        {"layer_precisions": "Conv_1:fp12"},
        {"input_io_formats": "fp16:nchw"},
        {"reference": "gpu"},
    ],
)
def test_a_wrong_value_is_refused_by_name(option):
    with pytest.raises(UsageError, match=next(iter(option)).replace("_", "-")):
        check(tiny_models.sound(), **option)


def checked_as_json(*arguments):
    done = run("check", *arguments, "--backend", "rtx", "--format", "json", "--no-html")
    return done.returncode, json.loads(done.stdout)


@needs_rtx
def test_a_pasted_trtexec_line_is_built_and_what_is_not_honoured_is_a_gap():
    kept = "--noTF32 --tacticSources=-CUDNN,+CUBLAS --memPoolSize=workspace:64"
    kept += " --builderOptimizationLevel=1 --inputIOFormats=fp16:chw"
    flags = [*kept.split(), "--int8", "--sparsity=enable", "--require=build"]
    for _ in ("built", "cached"):
        code, result = checked_as_json(f"--onnx={tiny_models.sound()}", *flags)
        assert (
            f"--onnx=sound.onnx {kept} --minShapes=x:1x4x6"
            in result["subjects"][0]["build_command"]
        )
        gaps = {gap.split()[1] for gap in result["gaps"]}
        assert (code, gaps) == (0, {"--sparsity", "--int8", "--inputIOFormats", "--tacticSources"})


@needs_rtx
def test_a_table_gives_one_model_its_flags_in_either_spelling():
    tiny_models.sound("a.onnx"), tiny_models.sound("b.onnx")
    table = '[[models]]\npath = "a.onnx"\nnoTF32 = true\nmem-pool-size = "workspace:1G"\n'
    Path("trtdoctor.toml").write_text(table)
    subjects = checked_as_json("a.onnx", "b.onnx")[1]["subjects"]
    flags = "--noTF32 --memPoolSize=workspace:1G"
    assert [flags in each["build_command"] for each in subjects[:2]] == [True, False]


@needs_rtx
@linux_only
def test_a_dynamic_plugin_that_the_registry_does_not_take_is_a_gap():
    compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", "plugin.so"]
    subprocess.run(compiler, input="int nothing;", text=True, check=True)
    code, result = checked_as_json(tiny_models.sound(), "--dynamicPlugins=plugin.so")
    assert "--dynamicPlugins=plugin.so" in result["subjects"][0]["build_command"]
    assert (code, "--dynamicPlugins was not honoured" in result["gaps"][0]) == (0, True)


@needs_rtx
@linux_only
def test_a_build_that_crashes_still_has_its_command():
    source = (
        "void abort(void); void setLoggerFinder(void *_) {} void getCreators(int *_) { abort(); }"
    )
    compiler = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", "plugin.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    flags = ("--dynamicPlugins=plugin.so", "--noTF32", "--no-locate")
    subject = checked_as_json(tiny_models.sound(), *flags)[1]["subjects"][0]
    assert "SIGABRT" in subject["stages"][1]["detail"]
    assert subject["build_command"].startswith("tensorrt_rtx --onnx=sound.onnx --noTF32")


@needs_rtx
def test_an_input_may_have_brackets_in_its_name():
    proto = tiny_models.build("(float[batch,3] x) => (float[batch,3] y)", "y = Relu(x)")
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "x[0]"
    Path("model.onnx").write_bytes(proto.SerializeToString())
    assert not faults(check("model.onnx", backend="rtx", require=["build"]))


@needs_rtx
def test_the_shape_flags_give_the_values_of_an_input_that_holds_a_shape():
    model = save(
        "(float[batch,3,8,8] x, int64[2] size) => (float[batch,3,h,w] y)",
        "lead = Shape<end=2>(x); sizes = Concat<axis=0>(lead, size); y = Resize(x, , , sizes)",
    )
    profile = {
        "min": "x:1x3x8x8,size:4x4",
        "opt": "x:2x3x8x8,size:6x10",
        "max": "x:4x3x8x8,size:16x16",
    }
    result = check(model, backend="rtx", profiles=[profile], require=["build"])
    assert not faults(result)
    assert result.subjects[0].reference_runs[0].outputs[0].shape == (1, 3, 6, 10)
    assert f"--maxShapes={profile['max']}" in result.subjects[0].build_command


@needs_rtx
@pytest.mark.parametrize(("locate", "node"), [(True, "p"), (False, None)])
def test_a_failed_build_names_the_smallest_part_that_fails(locate, node):
    model = save(
        "(float[batch,4,4] x) => (float[n,3] y)",
        "a = Relu(x); b = Sigmoid(a); p = NonMaxSuppression(a, b, most); "
        "f = Cast<to=1>(p); y = Neg(f)",
        most=[2],
    )
    finding = only_fault(check(model, backend="rtx", target="rtx", locate=locate))
    assert (finding.check, finding.locations[0].node) == ("engine-build-failed", node)


def test_a_reference_that_cannot_move_to_the_gpu_says_so():
    result = check(tiny_models.sound(), reference="cuda")
    stage, gaps = result.subjects[0].stages[0], " ".join(result.gaps)
    assert ("on the CPU" in stage.detail) == ("--reference cuda was not honoured" in gaps)
