"""From the paths that the user gave to the files of a run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trtdoctor._records.errors import UsageError

from .folders import walk
from .readers import STDIN, Kind, Reader, reader_of


class InputFile(NamedTuple):
    path: Path
    reader: Reader


class Gathered(NamedTuple):
    """Models and plans come in pairs, of which one half may be missing."""

    deployments: Sequence[tuple[Path | None, Path | None]] = ()
    others: Sequence[InputFile] = ()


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


def gather(paths: Sequence[Path]) -> Gathered:
    found: dict[str, InputFile] = {}
    for path in paths:
        if path != STDIN and not path.exists():
            raise UsageError(f"no such file: {path}")
        files = list(walk(path)) if path.is_dir() else [path]
        if not files:
            raise UsageError(f"{path} holds no models, engines or source files")
        for file in files:
            found.setdefault(os.path.abspath(file), InputFile(file, reader_of(file)))
    models, plans = (
        [file.path for file in found.values() if file.reader.kind is kind]
        for kind in (Kind.MODEL, Kind.PLAN)
    )
    others = [file for file in found.values() if file.reader.kind not in (Kind.MODEL, Kind.PLAN)]
    return Gathered(_pair(models, plans, {*models, *plans} <= set(paths)), others)
