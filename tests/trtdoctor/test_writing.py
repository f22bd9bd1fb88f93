"""No command costs the user a file, and where output goes has no say in the verdict."""

import os
import signal
import subprocess
import time
from pathlib import Path

import onnx
import pytest

import tiny_models
from commands import COMMAND, EXAMPLES, linux_only, run
from trtdoctor._files.writing import staging
from trtdoctor._tensorrt.child.cache import Cache

CPU = ("--backend", "none")
LOG = EXAMPLES / "service.log"
REPORTS = {
    "--html": "r.html",
    "--json": "r.json",
    "--junit": "r.xml",
    "--sarif": "r.sarif",
    "--markdown": "r.md",
}


def with_external_data():
    model = onnx.load(tiny_models.merged())
    onnx.save(model, "merged.onnx", save_as_external_data=True, location="weights")
    return "merged.onnx"


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("--json", "a.onnx"),
        ("--json", "weights"),
        ("--json", "config.json"),
        ("--markdown", "README.md"),
        ("--html", "a.engine"),
        ("--sarif", "infer.py"),
        ("--junit", "trtdoctor.toml"),
    ],
)
def test_a_report_never_replaces_what_it_did_not_write(flag, name):
    Path(name).write_text("# mine")
    done = run("check", flag, name, LOG)
    assert (done.returncode, f"{name}" in done.stderr, Path(name).read_text()) == (
        2,
        True,
        "# mine",
    )


def test_reports_replace_their_own_kind_and_each_is_named():
    Path("r.md").touch()
    for _ in range(2):
        done = run("check", LOG, *sum(REPORTS.items(), ()))
        assert (done.returncode, [name in done.stderr for name in REPORTS.values()]) == (
            1,
            [True] * 5,
        )
    assert run("check", LOG, "--html", "r.json").returncode == 2


@linux_only
@pytest.mark.parametrize("target", ["mine", "nowhere", "trtdoctor-report.html"])
def test_the_default_report_follows_no_link_and_changes_no_verdict(target):
    Path("mine").touch()
    os.symlink(target, "trtdoctor-report.html")
    done = run("check", LOG)
    assert (done.returncode, "it is a link" in done.stderr) == (1, True)
    assert (sorted(os.listdir()), Path("mine").read_text()) == (
        ["mine", "trtdoctor-report.html"],
        "",
    )


@linux_only
def test_a_loop_of_links_is_a_usage_error():
    os.symlink("loop", "loop")
    assert run("check", LOG, "--json", "loop").returncode == 2


@linux_only
def test_a_folder_that_cannot_be_written_changes_no_verdict():
    done = run("check", EXAMPLES / "buffers.py", cwd="/proc")
    assert (done.returncode, "cannot write trtdoctor-report.html" in done.stderr) == (0, True)


@linux_only
@pytest.mark.parametrize(("name", "code"), [("buffers.py", 0), ("service.log", 1)])
def test_a_closed_pipe_changes_no_verdict(name, code):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "check", EXAMPLES / name, "--json", "/dev/stdout"]
    assert subprocess.run(command, stdout=writer, stderr=writer).returncode == code
    os.close(writer)


def test_a_runner_replaces_only_an_unedited_runner():
    def scaffold(*flags):
        return run("scaffold", "sound.onnx", "-o", "runner.py", *CPU, *flags).returncode

    tiny_models.sound()
    assert (scaffold(), scaffold("--target", "8.2")) == (0, 0)
    edited = Path("runner.py").read_text() + "# mine\n"
    Path("runner.py").write_text(edited)
    assert (scaffold(), Path("runner.py").read_text()) == (2, edited)
    assert (scaffold("--force"), "# mine" in Path("runner.py").read_text()) == (0, False)


def test_a_repair_guards_and_names_its_data_file_too():
    model = with_external_data()
    Path("new.onnx.data").write_text("mine")
    done = run("fix", model, "-o", "new.onnx", *CPU)
    assert (done.returncode, "--force" in done.stderr, Path("new.onnx").exists()) == (
        2,
        True,
        False,
    )
    assert "wrote   new.onnx.data" in run("fix", model, "-o", "new.onnx", *CPU, "--force").stdout


@pytest.mark.parametrize("command", ["fix", "scaffold"])
def test_force_never_reaches_an_inputs_weights(command):
    model, weights = with_external_data(), Path("weights").read_bytes()
    assert run(command, model, "-o", "weights", *CPU, "--force").returncode == 2
    assert Path("weights").read_bytes() == weights


@linux_only
def test_a_terminated_repair_leaves_nothing():
    os.mkdir("out")
    process = subprocess.Popen([*COMMAND, "fix", tiny_models.merged(), "-o", "out/new.onnx"])
    while not os.listdir("out"):
        assert process.poll() is None
        time.sleep(0.002)
    process.terminate()
    assert (process.wait(), os.listdir("out")) == (-signal.SIGTERM, [])


def test_a_signal_that_follows_the_mkdir_at_once_leaves_nothing(monkeypatch):
    def interrupted(*arguments, mkdir=os.mkdir):
        mkdir(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "mkdir", lambda path, *_, **__: interrupted(path))
        with staging(Path("new.onnx")):
            pass
    assert os.listdir() == []


def test_the_cache_evicts_only_its_own_files(tmp_path):
    foreign = [tmp_path / name for name in ("model.plan", f"{'0' * 32}.plan")]
    for path in foreign:
        path.write_bytes(bytes(1000))
        os.utime(path, (0, 0))
    Cache(tmp_path, limit=300).put("plan", "a", bytes(100))
    assert all(path.exists() for path in foreign)


def test_an_empty_source_file_is_kept_too():
    Path("__init__.py").touch()
    assert (run("check", "--json", "__init__.py", LOG).returncode, os.listdir()) == (
        2,
        ["__init__.py"],
    )
    assert Path("__init__.py").read_text() == ""
