"""`trtdoctor.toml`, or `[tool.trtdoctor]` in `pyproject.toml`."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from trtdoctor._records.errors import UsageError

from .settings import Settings, read_options

_PATH_KEYS = ("inputs", "plugins", "baseline")
_WHOLE_RUN_KEYS = ("fail_on", "baseline", "require")


class Config(NamedTuple):
    """`paths` are what a bare `trtdoctor check` checks; `models` refine `fields` for some files."""

    paths: tuple[str, ...] = ()
    fields: Mapping[str, Any] = {}
    models: tuple[tuple[str, Path | None, Mapping[str, Any]], ...] = ()
    folder: Path = Path()

    def _expand(self, pattern: str) -> list[Path]:
        if (self.folder / pattern).exists():
            return [self.folder / pattern]
        found = glob.glob(os.path.join(glob.escape(str(self.folder)), pattern), recursive=True)
        return sorted(map(Path, found))

    def default_paths(self) -> list[Path]:
        paths = []
        for pattern in (*self.paths, *(pattern for pattern, _, _ in self.models)):
            if not (found := self._expand(pattern)):
                raise UsageError(f'the configured path "{pattern}" matches no file')
            paths += found
        return paths

    def _tables_for(self, path: Path) -> list[tuple[str, Path | None, Mapping[str, Any]]]:
        wanted = os.path.abspath(path)
        return [
            table for table in self.models if wanted in map(os.path.abspath, self._expand(table[0]))
        ]

    def engine_for(self, model: Path) -> Path | None:
        return next((engine for _, engine, _ in self._tables_for(model) if engine), None)

    def settings(self, overrides: Mapping[str, Any], path: Path | None = None) -> Settings:
        """Flags win over a model's table, which wins over the top level. Ignores add up."""
        tables = [fields for _, _, fields in self._tables_for(path)] if path else []
        layers = [self.fields, *tables, overrides]
        fields = {key: value for layer in layers for key, value in layer.items()}
        fields["ignore"] = tuple(check for layer in layers for check in layer.get("ignore", ()))
        return Settings(**fields)

    def check_ids(self) -> list[str]:
        layers = [self.fields, *(fields for _, _, fields in self.models)]
        return [
            check
            for layer in layers
            for key in ("select", "ignore")
            for check in layer.get(key, ())
        ]


def _parse(path: Path) -> dict[str, Any] | None:
    from trtdoctor._files.text import read_text

    try:
        text = read_text(path)
        if path.name == "pyproject.toml" and "trtdoctor" not in text:
            return None
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        data = tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    table: dict[str, Any] | None = data.get("tool", {}).get("trtdoctor")
    return table if table is not None or path.name == "pyproject.toml" else data


def _fields(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    if "check-files" in table or "check_files" in table:
        raise UsageError(
            "check files run code, so they are named on the command line: --check-file"
        )
    for key in filter(table.__contains__, _PATH_KEYS):
        value = table[key]
        table[key] = (
            [folder / str(v) for v in value] if isinstance(value, list) else folder / str(value)
        )
    return read_options(table)


def _model_table(table: object, folder: Path) -> tuple[str, Path | None, dict[str, Any]]:
    if not isinstance(table, dict) or not isinstance(table.get("path"), str):
        raise UsageError('each [[models]] table needs a path, such as path = "model.onnx"')
    pattern, engine = table.pop("path"), table.pop("engine", None)
    fields = _fields(table, folder)
    for key in filter(fields.__contains__, _WHOLE_RUN_KEYS):
        raise UsageError(
            f"{key.replace('_', '-')} applies to the whole run: move it to the top level"
        )
    return pattern, engine and folder / str(engine), fields


def load_config(explicit: Path | None = None) -> Config:
    """Reads `explicit`, or else the nearest configuration at or above the working folder."""
    here = Path.cwd()
    nearby = (
        folder / name
        for folder in (here, *here.parents)
        for name in ("trtdoctor.toml", "pyproject.toml")
    )
    for path in [explicit] if explicit else filter(os.path.isfile, nearby):
        table = _parse(path)
        if table is None:
            continue
        try:
            paths, models = table.pop("paths", []), table.pop("models", [])
            if not isinstance(paths, list) or not isinstance(models, list):
                raise UsageError("paths is a list, and models are written as [[models]] tables")
            return Config(
                tuple(map(str, paths)),
                _fields(table, path.parent),
                tuple(_model_table(model, path.parent) for model in models),
                path.parent,
            )
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
    if explicit:
        raise UsageError(f"{explicit} has no [tool.trtdoctor] table")
    return Config()
