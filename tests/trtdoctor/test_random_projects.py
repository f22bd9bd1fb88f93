"""Over random trees and configurations, every input is accounted for, and no file changes."""

import json
import os
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

import tiny_models
from commands import EXAMPLES, git, linux_only
from trtdoctor._cli import cli

FOLDERS = [
    ".",
    "models",
    "src",
    "src/deep",
    "build",
    "build/out",
    "my models",
    "venv/site-packages",
]
RULES = ["*.onnx", "*.engine", "build/", "src/deep", "!f1*", "*.py", "/models", "f2*"]
TABLES = ["models", "src", "**/*.onnx", "build/out", "typo.onnx"]
SETTINGS = ["require = []", 'require = ["source"]', 'ignore = ["invalid-model"]', "seed = 3"]


def contents():
    sound = tiny_models.build("(float[batch,6] x) => (float[batch,6] y)", "y = Relu(x)")
    return {
        ".onnx": [sound.SerializeToString(), (EXAMPLES / "frozen.onnx").read_bytes(), b""],
        ".ONNX": [b"version https://git-lfs.github.com/spec/v1\n"],
        ".engine": [b"ftrt" + bytes(20) + bytes([10, 3, 0, 26]) + bytes(64), b""],
        ".py": [
            (EXAMPLES / "buffers.py").read_bytes(),
            b"import tensorrt\ndef (",
            b"",
            bytes(range(32)),
        ],
        ".cpp": [(EXAMPLES / "switch_profile.cpp").read_bytes(), b"int main() {}"],
    }


def grow(dice):
    """Makes a project, and returns its models, plans and source files."""
    kinds, files = contents(), []
    for folder in FOLDERS:
        os.makedirs(folder, exist_ok=True)
    for number in range(dice.randint(4, 12)):
        suffix = dice.choice(list(kinds))
        files.append(Path(dice.choice(FOLDERS), f"f{number}{suffix}"))
        files[-1].write_bytes(dice.choice(kinds[suffix]))
    for number, target in enumerate(dice.sample([*FOLDERS, "..", "gone"], 2)):
        Path(dice.choice(FOLDERS), f"link{number}").symlink_to(os.path.abspath(target))
    for folder in dice.sample(FOLDERS[:4], 2):
        Path(folder, ".gitignore").write_text("\n".join(dice.sample(RULES, 2)))
    tracked = dice.sample(files, len(files) // 2) if dice.random() < 0.7 else []
    if tracked:
        git(".", "init")
        git(".", "add", "-f", *tracked)
    tables = (
        f'[[models]]\npath = "{path}"\n{dice.choice(SETTINGS)}\n' for path in dice.sample(TABLES, 2)
    )
    Path("trtdoctor.toml").write_text('backend = "none"\n' + "".join(tables))
    return files, tracked


def snapshot():
    walked = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {path: os.readlink(path) if path.is_symlink() else path.read_bytes() for path in walked}


@linux_only
@pytest.mark.parametrize("seed", range(30))
def test_every_input_is_accounted_for_and_no_file_changes(seed):
    dice = random.Random(seed)
    files, tracked = grow(dice)
    before = snapshot()

    done = CliRunner().invoke(cli, ["check", ".", "--json", "result.json"])
    result = json.loads(Path("result.json").read_text())
    assert done.exit_code == {"pass": 0, "fail": 1, "incomplete": 3}[result["verdict"]]
    states = {
        Path(name): subject
        for subject in result["subjects"]
        for name in (subject["file"], *subject["hashes"])
    }
    for file in files:
        subject = next(states[each] for each in (file, *file.parents) if each in states)
        assert (subject["coverage"] == "examined") == (not subject["gaps"]), file
        # A folder answers only for installed packages and for source that git ignores.
        assert file in states or "venv" in file.parts or file.suffix in (".py", ".cpp"), file
        assert file not in tracked or (file in states and "git ignores" not in str(subject)), file
    assert ("PASS: " in done.output) == (result["verdict"] == "pass" and not result["gaps"])

    victim = dice.choice([path for path, data in before.items() if data and not path.is_symlink()])
    flag = dice.choice(["--json", "--html", "--junit", "--sarif", "--markdown"])
    assert CliRunner().invoke(cli, ["check", flag, str(victim), str(files[0])]).exit_code == 2
    assert before.items() <= snapshot().items()
