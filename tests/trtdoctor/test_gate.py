"""Configuration, merging and the API."""

import json
from pathlib import Path

import pytest

import tiny_models
import trtdoctor
from commands import EXAMPLES, check, faults, outcome, run

CPU = ("--backend", "none")


def test_a_bare_check_follows_the_configuration():
    for path in ("models/a.onnx", "models/legacy.onnx"):
        tiny_models.frozen(path)
    tiny_models.sound("models/a.onnx")
    Path("pyproject.toml").write_text(
        '[tool.trtdoctor]\npaths = ["models"]\nbackend = "none"\n'
        '[[tool.trtdoctor.models]]\npath = "models/legacy.onnx"\nignore = ["static-output-batch"]\n'
        '[[tool.trtdoctor.models]]\npath = "models/a*.onnx"\nprofiles = [{ min = "x:2x4x6", '
        'max = "x:7x4x6" }]\n'
    )
    done = run("check", "--format", "json")
    assert done.returncode == 0
    first = json.loads(done.stdout)["subjects"][0]
    assert [each["batch"] for each in first["reference_runs"]][-1] == 7


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("batch-size = [1]", 'Did you mean "batch-sizes"'),
        ('ignore = ["batch-mixin"]', 'Did you mean "batch-mixing"'),
        ("target = 10.1", "in quotes"),
        ("= 1", "trtdoctor.toml"),
    ],
)
def test_a_wrong_setting_is_a_usage_error(setting, words):
    Path("trtdoctor.toml").write_text(setting)
    done = run("check", EXAMPLES / "service.log")
    assert (done.returncode, words in done.stderr) == (2, True)


def test_one_bad_file_does_not_stop_the_others():
    Path("empty.onnx").touch()
    result = check("empty.onnx", tiny_models.frozen(), tiny_models.sound())
    assert [(each.subject, each.check) for each in faults(result)] == [
        ("empty.onnx", "invalid-model"),
        ("frozen.onnx", "static-output-batch"),
    ]


def test_select_ignore_and_fail_on():
    log, source = EXAMPLES / "service.log", EXAMPLES / "buffers.py"
    assert check(log, ignore=["cudnn-version-mismatch"]).verdict == "pass"
    assert (
        outcome(check(log, select=["gpu-mismatch"]), "cudnn-version-mismatch").outcome == "skipped"
    )
    assert [check(source, fail_on=level).exit_code for level in ("error", "warning")] == [0, 1]


def test_shards_merge_into_one_verdict():
    run("check", tiny_models.sound(), *CPU, "--json", "a.json")
    run("check", EXAMPLES / "service.log", "--json", "b.json")
    merged = run("report", "a.json", "b.json", "b.json", "--format", "json")
    assert merged.returncode == 1
    assert [each["severity"] for each in json.loads(merged.stdout)["findings"]].count("error") == 1
    assert run("report", "a.json", "--require", "build").returncode == 3
    assert run("report", "sound.onnx").returncode == 2


def test_a_gpu_job_supplies_the_stage_that_a_cpu_job_lacks():
    recorded = Path(__file__).parents[1] / "reports" / "recorded_on_h200.json"
    gpu = json.loads(recorded.read_text())
    cpu = json.loads(json.dumps(gpu)) | {"findings": [], "verdict": "pass"}
    cpu["subjects"][0]["stages"][2]["ran"] = False
    Path("cpu.json").write_text(json.dumps(cpu))
    gate = ("--require", "engine-run", "--fail-on", "never")
    assert run("report", "cpu.json", *gate).returncode == 3
    assert run("report", "cpu.json", recorded, *gate).returncode == 0


def test_the_api_prints_nothing_and_raises_on_wrong_usage(capfd):
    result = check(tiny_models.frozen())
    assert trtdoctor.Result.from_dict(json.loads(json.dumps(result.to_dict()))) == result
    assert capfd.readouterr() == ("", "")
    assert not Path("trtdoctor-report.html").exists()
    with pytest.raises(trtdoctor.UsageError, match="no such file"):
        trtdoctor.check("missing.onnx")


def test_explain_lists_explains_and_suggests():
    assert "negative-volume" in run("explain").stdout
    assert "max_batch_size" in run("explain", "negative-volume").stdout
    assert 'Did you mean "negative-volume"' in run("explain", "negative").stderr
