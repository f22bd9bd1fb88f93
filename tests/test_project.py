"""The packaging, the generated pages, the pre-commit hook and the GitHub Action."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from commands import EXAMPLES, ROOT, git, linux_only

FOLDERS = ("trtdoctor", "checks", "reports")


def test_the_generated_pages_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "run python docs/generate.py"


@pytest.mark.parametrize("name", ["service.log", "frozen.onnx"])
def test_native_libraries_stay_out_of_the_parent(name):
    code = "import sys, trtdoctor._cli; trtdoctor.check(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code, EXAMPLES / name], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"numpy", "onnx", "onnxruntime", "tensorrt", "tensorrt_rtx", "tree_sitter"}.isdisjoint(
        loaded
    )


def test_the_hook_stops_a_faulty_model_under_pre_commit(tmp_path):
    hook, project = tmp_path / "hook", tmp_path / "project"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, hook / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, hook)
    project.mkdir()
    shutil.copy(EXAMPLES / "sound.onnx", project / "model.onnx")
    for repository in (hook, project):
        git(repository, "init")
        git(repository, "add", ".")
        git(repository, "commit", "-m", "start")
    git(hook, "tag", "v0")
    config = {"repos": [{"repo": str(hook), "rev": "v0", "hooks": [{"id": "trtdoctor"}]}]}
    (project / ".pre-commit-config.yaml").write_text(yaml.dump(config))
    # The hook's environment gets the project itself, and borrows the dependencies of this one.
    borrowed = os.pathsep.join(entry for entry in sys.path if entry.endswith("site-packages"))
    env = {
        **os.environ,
        "PRE_COMMIT_HOME": str(tmp_path / "store"),
        "PIP_NO_DEPS": "1",
        "PIP_IGNORE_INSTALLED": "1",
        "PIP_NO_BUILD_ISOLATION": "0",
        "PYTHONPATH": borrowed,
    }

    def pre_commit():
        return subprocess.run(
            [sys.executable, "-m", "pre_commit", "run", "--all-files"],
            cwd=project,
            env=env,
            capture_output=True,
            text=True,
        )

    passing = pre_commit()
    assert passing.returncode == 0, passing.stdout
    shutil.copy(EXAMPLES / "frozen.onnx", project / "model.onnx")
    failing = pre_commit()
    assert (failing.returncode, "error[static-output-batch]" in failing.stdout) == (1, True)


def test_actionlint_accepts_a_workflow_that_uses_the_action(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint on PATH")
    git(tmp_path, "init")
    shutil.copy(ROOT / "action.yml", tmp_path)
    workflow = Path(".github/workflows/models.yml")
    workflow.parent.mkdir(parents=True)

    def accepts(step):
        workflow.write_text(
            f"on: push\njobs:\n  check:\n    runs-on: ubuntu-latest\n    steps:\n      - {step}\n"
        )
        return subprocess.run(["actionlint"], capture_output=True).returncode == 0

    assert accepts("{uses: ./, with: {args: models, extras: none}}")
    assert not accepts("{uses: ./, with: {no-such-input: x}}")


@linux_only
def test_the_action_writes_its_reports_and_keeps_the_exit_code(tmp_path):
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    (tmp_path / "trtdoctor-venv" / "bin").mkdir(parents=True)
    program = tmp_path / "trtdoctor-venv" / "bin" / "trtdoctor"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m trtdoctor "$@"\n')
    program.chmod(0o755)
    env = {
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_OUTPUT": "output",
        "GITHUB_STEP_SUMMARY": "summary",
        "ARGS": f"{EXAMPLES}/service.log\n--seed 1",
    }
    script = next(step["run"] for step in steps if step.get("id") == "check")
    done = subprocess.run(
        ["bash", "-e", "-c", script], env={**os.environ, **env}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.startswith("::error ")) == (1, True)
    assert "trtdoctor: fail" in Path("summary").read_text()
    assert len(os.listdir("trtdoctor-reports")) == 5
