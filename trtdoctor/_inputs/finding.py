"""Sorts the paths that the user gave into models, plans, source files and logs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trtdoctor._files.writing import ONNX_START
from trtdoctor._records.errors import UsageError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

STDIN = Path("-")
PYTHON_SUFFIXES = frozenset({".py", ".pyw"})
CPP_SUFFIXES = frozenset(
    {".cpp", ".cc", ".cxx", ".c++", ".cu", ".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl", ".c"}
)
_PLAN_SUFFIXES = frozenset({".engine", ".plan", ".trt", ".trtmodel"})
_CHECKPOINT_SUFFIXES = frozenset({".pt", ".pth", ".ckpt", ".safetensors", ".pb"})
_NEVER_WALKED = frozenset({".git", ".hg", "node_modules", "__pycache__", "site-packages"})


class Inputs(NamedTuple):
    deployments: list[tuple[Path | None, Path | None]]
    sources: list[Path]
    logs: list[Path]


def _by_suffix(path: Path) -> str | None:
    suffix = path.suffix.lower()
    if suffix in PYTHON_SUFFIXES | CPP_SUFFIXES:
        return "source"
    return "model" if suffix == ".onnx" else "plan" if suffix in _PLAN_SUFFIXES else None


def kind_of(path: Path) -> str:
    """The suffix says what the user takes a file for. With none that is known, the content does."""
    if not path.is_file():
        return "log"
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if head[:4] in (b"ptrt", b"ftrt", b"vtrt"):
        return "plan"
    if kind := _by_suffix(path):
        return kind
    if re.match(rb"(?s)..\x00\x00\{\"", head):
        return "plan"
    is_binary_model = re.match(ONNX_START + rb"|PK\x03\x04|\x80[\x02-\x05]", head)
    return "model" if is_binary_model or path.suffix.lower() in _CHECKPOINT_SUFFIXES else "log"


def _rules_of(folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
    from pathspec import GitIgnoreSpec

    try:
        lines = (folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines()
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except (OSError, ValueError):
        return []


def _ignored(path: Path, rules: Sequence[tuple[Path, GitIgnoreSpec]], is_folder: bool) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def walk(root: Path) -> Iterator[Path]:
    """The models, plans and source files below `root` that git does not ignore."""
    top = Path(os.path.abspath(root))
    repository = next((folder for folder in (top, *top.parents) if (folder / ".git").exists()), top)
    above = [
        rule for f in reversed(top.parents) if f.is_relative_to(repository) for rule in _rules_of(f)
    ]
    # A folder that was named is walked even if it is ignored itself.
    pending = [(top, [] if above and _ignored(top, above, True) else above)]
    while pending:
        folder, rules = pending.pop()
        rules = rules + _rules_of(folder)
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            raise UsageError(f"cannot read {folder}: {error.strerror}") from None
        folders = []
        for entry in entries:
            if entry.is_dir():
                skipped = (
                    entry.is_symlink()
                    or entry.name in _NEVER_WALKED
                    or (entry / "pyvenv.cfg").exists()
                )
                folders += [] if skipped or _ignored(entry, rules, True) else [entry]
            elif _by_suffix(entry) and entry.is_file() and not _ignored(entry, rules, False):
                yield root / entry.relative_to(top)
        pending += [(each, rules) for each in reversed(folders)]


def _pair(
    models: list[Path], plans: list[Path], named: bool
) -> list[tuple[Path | None, Path | None]]:
    """A plan goes with the model of the same name, or with the only model that was named."""
    pairs: list[tuple[Path | None, Path | None]] = []
    for plan in plans:
        namesakes = [model for model in models if plan.stem in (model.stem, model.name)]
        nearest = [model for model in namesakes if model.parent == plan.parent] or namesakes
        partner = nearest or (models if named else [])
        pairs.append((partner[0] if len(partner) == 1 else None, plan))
    paired = {model for model, _ in pairs}
    return [*((model, None) for model in models if model not in paired), *pairs]


def sort_inputs(paths: Sequence[Path]) -> Inputs:
    found: dict[str, dict[str, Path]] = {kind: {} for kind in ("model", "plan", "source", "log")}
    for path in paths:
        if path != STDIN and not path.exists():
            raise UsageError(f"no such file: {path}")
        files = list(walk(path)) if path.is_dir() else [path]
        if not files:
            raise UsageError(f"{path} holds no models, engines or source files")
        for file in files:
            found["log" if file == STDIN else kind_of(file)].setdefault(os.path.abspath(file), file)
    models, plans, sources, logs = (list(group.values()) for group in found.values())
    named = all(path in paths for path in (*models, *plans))
    return Inputs(_pair(models, plans, named), sources, logs)
