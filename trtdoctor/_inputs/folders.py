"""Finds the files to check in a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trtdoctor._records.errors import UsageError

from .readers import by_suffix

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_NEVER_WALKED = frozenset({".git", ".hg", "node_modules", "__pycache__", "site-packages"})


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
            elif by_suffix(entry) and entry.is_file() and not _ignored(entry, rules, False):
                yield root / entry.relative_to(top)
        pending += [(each, rules) for each in reversed(folders)]
