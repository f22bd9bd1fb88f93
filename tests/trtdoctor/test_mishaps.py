"""Interruptions, dead children, full disks and damaged caches."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import tiny_models
from commands import COMMAND, EXAMPLES, linux_only, needs_rtx, run
from trtdoctor._tensorrt.child.cache import Cache


@pytest.fixture
def busy_check():
    """A check whose onnxruntime process is in a long loop, and that process."""
    body = (
        "y = Loop(n, , x) <body = b (int64 i, bool c, float[?,?] s) => (bool d, "
        "float[?,?] t) { d = Identity(c) t = Tanh(s) }>"
    )
    model = tiny_models.save("(float[batch,6] x) => (float[batch,6] y)", body, n=10**9)
    parent = psutil.Popen(
        [*COMMAND, "check", model, "--backend", "none"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    while not (busy := [each for each in parent.children() if each.cpu_times().user > 1.5]):
        assert parent.poll() is None
        time.sleep(0.05)
    yield parent, busy[0]
    parent.communicate()


def has_ended(process):
    for _ in range(200):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@linux_only
@pytest.mark.parametrize(
    ("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)]
)
def test_an_interruption_leaves_no_process_and_no_file(busy_check, sent, code):
    parent, child = busy_check
    parent.send_signal(sent)
    assert "Traceback" not in parent.communicate(timeout=20)[0]
    assert parent.returncode == code
    assert has_ended(child)
    assert os.listdir() == ["model.onnx"]


def test_a_killed_child_is_never_a_pass(busy_check):
    parent, child = busy_check
    child.kill()
    output = parent.communicate(timeout=60)[0]
    assert (parent.returncode, "INCOMPLETE" in output, "onnxruntime" in output) == (3, True, True)


def full_disk():
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))


@linux_only
def test_a_full_disk_keeps_the_old_report_and_still_prints_the_diagnosis():
    Path("report.html").write_text("old")
    done = run("check", EXAMPLES / "service.log", "--html", "report.html", preexec_fn=full_disk)
    assert (
        done.returncode,
        "cannot write report.html" in done.stderr,
        "cuBLAS" in done.stdout,
    ) == (2, True, True)
    assert os.listdir() == ["report.html"]
    assert Path("report.html").read_text() == "old"


@linux_only
def test_a_full_disk_leaves_no_half_repaired_model():
    done = run(
        "fix", tiny_models.merged(), "-o", "fixed.onnx", "--backend", "none", preexec_fn=full_disk
    )
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)
    assert os.listdir() == ["merged.onnx"]


def test_an_unwritable_folder_does_not_stop_the_other_reports():
    Path("file").touch()
    done = run(
        "check", EXAMPLES / "service.log", "--html", "file/report.html", "--json", "result.json"
    )
    assert (done.returncode, "cannot write" in done.stderr) == (2, True)
    assert json.loads(Path("result.json").read_text())["verdict"] == "fail"


def test_a_report_never_replaces_an_input():
    Path("run.log").write_text("fine")
    assert run("check", "run.log", "--json", "run.log").returncode == 2
    assert Path("run.log").read_text() == "fine"


def build_note(*flags):
    done = run(
        "check",
        "sound.onnx",
        "--backend",
        "rtx",
        "--no-html",
        "--format",
        "json",
        *flags,
        env={"TRTDOCTOR_CACHE_DIR": "cache"},
    )
    assert done.returncode == 0
    return json.loads(done.stdout)["subjects"][0]["stages"][1]["detail"]


@needs_rtx
def test_the_cache_is_shared_keyed_and_never_trusted():
    tiny_models.sound()
    with ThreadPoolExecutor() as pool:
        assert len(list(pool.map(lambda _: build_note(), range(2)))) == 2
    (entry,) = Path("cache/tensorrt").iterdir()
    assert "cached" in build_note()
    assert "cached" not in build_note("--no-cache")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert "cached" not in build_note()
    tiny_models.sound(seed=1)
    assert "cached" not in build_note()


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, limit=300)
    for key in "ab":
        cache.put("plan", key, bytes(100))
    for age, path in enumerate(tmp_path.iterdir()):
        os.utime(path, (age, age))
    assert cache.get("plan", "a")
    cache.put("plan", "c", bytes(100))
    assert [bool(cache.get("plan", key)) for key in "abc"] == [True, False, True]
