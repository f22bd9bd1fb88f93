"""Checks that third parties write: what they can reach, and what their mistakes cost."""

import inspect
import re
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tiny_models
import trtdoctor
from commands import EXAMPLES, ROOT, check, faults, only_fault, outcome, run
from trtdoctor import evidence

CPU = ("--backend", "none")


def softmax(attributes, opset=17):
    signature = "(float[batch,4,6] x) => (float[batch,4,6] y)"
    return tiny_models.save(signature, f"h = Relu(x); y = Softmax{attributes}(h)", opset=opset)


def plugin(code):
    header = "from trtdoctor import *\ncheck = Check('mine', 'Mine.', severity='warning')\n"
    Path("mine.py").write_text(header + textwrap.dedent(code))
    return {"check_files": ["mine.py"]}


def observed(hook, expression, *paths):
    """The values that a plugin sees, where `it` is its evidence."""
    options = plugin(f"check.{hook}(lambda it: [check.finding(repr({expression}), fix='')])")
    return eval(only_fault(check(*paths, select=["mine"], **options)).message)


def log(text="[TRT] [I] loaded 3 models\n"):
    Path("run.log").write_text(text)
    return "run.log"


@pytest.mark.parametrize(
    ("attributes", "opset", "flagged"),
    [
        ("<axis=1>", 17, True),
        ("<axis=-2>", 17, True),
        ("<axis=2>", 17, False),
        ("", 17, False),
        ("", 11, True),
    ],
)
def test_the_example_plugin_reads_an_axis_and_its_default(attributes, opset, flagged):
    result = check(softmax(attributes, opset), check_files=[EXAMPLES / "plugin" / "house_rules.py"])
    assert [each.proof for each in faults(result)] == [
        ("its input is (4, 4, 6) at batch 4",)
    ] * flagged


def test_a_node_has_its_attributes_and_constant_inputs():
    model = tiny_models.save(
        "(float[batch,6] x) => (float[batch,?] y)",
        "h = MatMul(x, w); s = Constant<value_float=0.5>(); m = Mul(h, s); "
        't = Transpose<perm=[0,1]>(m); y = Pad<mode="edge">(t, pads)',
        w=tiny_models.weights(6, 128),
        pads=[0, 1, 0, 1],
    )
    expression = (
        "{n.op: (n.attributes, {k: tuple(c) for k, c in n.constants.items()}) for n in it.nodes}"
    )
    assert observed("on_model", expression, model) == {
        "MatMul": ({}, {"w": ("float32", (6, 128), None)}),
        "Constant": ({"value_float": 0.5}, {}),
        "Mul": ({}, {"s": ("float32", (), (0.5,))}),
        "Transpose": ({"perm": (0, 1)}, {}),
        "Pad": ({"mode": "edge"}, {"pads": ("int64", (4,), (0, 1, 0, 1))}),
    }


def test_a_check_gets_any_tensors_real_shapes():
    model = tiny_models.frozen()
    first, weight = observed("on_model", "(it.shapes('first'), it.shapes('w')[1])", model)
    assert (first, weight) == (dict.fromkeys([1, 2, 3, 4], (1, 4, 128)), (6, 128))
    result = check(model, **plugin("check.on_model(lambda model: model.shapes('nowhere'))"))
    assert outcome(result, "mine")[1:] == ("skipped", 'onnxruntime computed no tensor "nowhere"')


@pytest.mark.parametrize(
    ("name", "code", "expected"),
    [
        (
            "build.py",
            "import tensorrt as trt\nconfig = trt.Builder(logger).create_builder_config()\n"
            "config.set_flag(trt.BuilderFlag.FP16)\nprint(config)\n",
            [
                (2, "", "Builder", (None,)),
                (2, "builder", "create_builder_config", ()),
                (3, "config", "set_flag", ("tensorrt.BuilderFlag.FP16",)),
            ],
        ),
        (
            "run.cpp",
            'void f(nvinfer1::IExecutionContext* c) {\n  c->setTensorAddress("x", p);\n}\n',
            [(2, "context", "setTensorAddress", ("x", None))],
        ),
    ],
)
def test_a_program_lists_its_calls_with_their_file(name, code, expected):
    Path(name).write_text(code)
    calls = observed("on_program", "[(call.file, call[:4]) for call in it.calls]", name)
    assert calls == [(name, each) for each in expected]


def test_every_type_that_a_check_can_reach_is_exported_and_documented():
    members = runpy.run_path(str(ROOT / "docs" / "generate.py"))["members"]
    exported = {
        name: getattr(module, name) for module in (trtdoctor, evidence) for name in module.__all__
    }
    ours = {
        name
        for path in (ROOT / "trtdoctor").rglob("*.py")
        for name in re.findall(r"(?m)^class (\w+)", path.read_text("utf-8"))
    }
    for name, kind in exported.items():
        if inspect.isclass(kind):
            assert not kind.__doc__.startswith(f"{name}("), name
            reached = {word for member, _ in members(kind) for word in re.findall(r"\w+", member)}
            assert reached & ours <= set(exported), name


def test_a_proof_may_be_one_string_and_a_log_finding_may_have_no_place():
    options = plugin("""
        check.on_message("loaded")(lambda _: check.finding("m", fix="f", proof="text"))
    """)
    finding = only_fault(check(log("[TRT] [I] x\nloaded a\n\nloaded b\n"), **options))
    assert (finding.proof, finding.locations[0].file) == (("text",), "run.log")


def test_a_log_settles_a_condition_and_keeps_the_proof():
    options = plugin("""
        @check.on_program
        def in_code(program):
            place = program.location(2)
            yield check.finding("a", fix="", locations=[place], proof="real", condition="if so")
            yield check.finding("b", fix="", locations=[place], proof="real")

        check.on_message(r"went (?P<how>wrong|astray)")(lambda m: check.finding(m["how"], fix=""))
    """)
    ticket = log("```\nimport tensorrt; tensorrt.Runtime(x)\n```\nwent wrong\n\nwent astray\n")
    assert [each.proof for each in faults(check(ticket, **options))] == [("real",), ("real",)]


@pytest.mark.parametrize("pattern", [r"(?<!not )loaded \d", r"(?<=\] )loaded[ ,]+3"])
def test_a_pattern_may_look_behind(pattern):
    options = plugin(f"check.on_message({pattern!r})(lambda m: check.finding('m', fix=''))")
    assert len(faults(check(log("[app] loaded 3 models\n"), **options))) == 1
    assert not faults(check(log("[TRT] [I] x\n[app] not loaded 3 models\n"), **options))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            "check.on_log(lambda it: check.finding('m', fix='', locations=Location(it.file, 3)))",
            "finding.locations.role is 'run.log', not one of cause, symptom",
        ),
        ("check.on_message('loaded (')(print)", "failed to load"),
    ],
)
def test_a_plugins_mistake_is_named_and_the_report_is_still_written(code, words):
    plugin(code)
    done = run("check", log(), "--check-file", "mine.py")
    assert (done.returncode, words in " ".join(done.stdout.split())) == (3, True)
    assert Path("trtdoctor-report.html").exists()


def debugged(*arguments):
    command = [sys.executable, "-m", "trtdoctor", *arguments, "--debug"]
    return subprocess.run(command, capture_output=True, text=True).stderr


def test_debug_shows_a_plugins_traceback():
    plugin("check.on_log(lambda log: 1 / 0)")
    assert "rerun with --debug" in run("check", log(), "--check-file", "mine.py").stdout
    assert 'mine.py", line 3' in debugged("check", log(), "--check-file", "mine.py")


def test_debug_shows_a_childs_traceback():
    plugin("check.on_model(lambda model: model._feeds(None))")
    shown = debugged("check", softmax(""), *CPU, "--check-file", "mine.py")
    assert re.search(r"(?s)in the child process, Traceback.*service\.py.*AttributeError", shown)


def test_the_reports_need_no_import_of_their_own():
    code = "import trtdoctor; print(trtdoctor.reports.html.render(trtdoctor.Result('pass')))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "<!DOCTYPE html>" in done.stdout


def test_an_installed_plugin_appears_everywhere(tmp_path):
    source = tmp_path / "plugin"
    source.mkdir()
    for name in ("pyproject.toml", "house_rules.py"):
        (source / name).write_bytes((EXAMPLES / "plugin" / name).read_bytes())
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    subprocess.run([*pip, "--target", "site", source], check=True, capture_output=True)
    env = {"PYTHONPATH": str(tmp_path / "site")}
    assert "look like probabilities" in run("explain", "softmax-axis", env=env).stdout
    assert "warning[softmax-axis]" in run("check", softmax("<axis=1>"), *CPU, env=env).stdout
    assert "look like probabilities" in Path("trtdoctor-report.html").read_text()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import missing_module", "failed to load"),
        ("from trtdoctor import Check\ncheck = Check('batch-mixing', 'x')", "is taken"),
        (
            "from trtdoctor import Check\ncheck = Check('mine', 'x')\n"
            "check.on_log(lambda log: 1 / 0)",
            "check mine crashed",
        ),
    ],
)
def test_a_broken_plugin_gives_exit_3(code, words):
    Path("mine.py").write_text(code)
    Path("quiet.log").write_text("[TRT] [I] fine\n")
    done = run("check", "quiet.log", "--check-file", "mine.py")
    assert (done.returncode, words in done.stdout) == (3, True)
