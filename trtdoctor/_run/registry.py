"""Finds checks and report formats through entry points, the built-in ones included."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from trtdoctor._records.debugging import describe_crash
from trtdoctor._records.errors import UsageError, suggest
from trtdoctor._records.result import Result

from .check import Check

_BUILT_IN = "(trtdoctor.checks)"


class Registry(NamedTuple):
    checks: dict[str, Check]
    failures: tuple[str, ...]

    def get(self, check_id: str) -> Check:
        if check_id not in self.checks:
            raise UsageError(f'unknown check "{check_id}". {suggest(check_id, self.checks)}')
        return self.checks[check_id]


@functools.cache
def _group(name: str) -> list[importlib.metadata.EntryPoint]:
    found = importlib.metadata.entry_points(group=name)
    # Built-ins come first, so that a plugin cannot take over one of their ids.
    return sorted(found, key=lambda point: (not point.value.startswith("trtdoctor."), point.name))


def _checks_in(provider: object) -> Iterator[Check]:
    if isinstance(provider, Check):
        yield provider
    elif isinstance(provider, ModuleType):
        yield from (value for value in vars(provider).values() if isinstance(value, Check))
        for module in pkgutil.iter_modules(getattr(provider, "__path__", [])):
            if not module.name.startswith("_"):
                yield from _checks_in(importlib.import_module(f"{provider.__name__}.{module.name}"))


def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"trtdoctor_local_{path.stem}", path)
    if spec is None or spec.loader is None:
        raise ImportError("not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_checks(files: Sequence[Path] = ()) -> Registry:
    providers: list[tuple[str, Callable[[], object]]] = [
        (f"{point.name} ({point.value})", point.load) for point in _group("trtdoctor.checks")
    ]
    if not providers:
        raise UsageError("no checks are registered: install trtdoctor with pip")
    providers += [(str(path), functools.partial(_import_file, path)) for path in files]
    checks: dict[str, Check] = {}
    failures = []
    for name, load in providers:
        try:
            provided = list(_checks_in(load()))
            if not provided:
                raise LookupError("it defines no trtdoctor.Check")
            for check in provided:
                # The tests compile the built-in patterns, which takes too long for every start.
                for signature in check._signatures if _BUILT_IN not in name else ():
                    re.compile(signature.pattern)
                if checks.setdefault(check.id, check) is not check:
                    raise LookupError(f'the id "{check.id}" is taken')
        except (Exception, SystemExit) as error:
            failures.append(f"plugin {name} failed to load: {describe_crash(error)}")
    return Registry(checks, tuple(failures))


def renderer(name: str) -> Callable[[Result], str]:
    formats = {point.name: point for point in reversed(_group("trtdoctor.reports"))}
    if name not in formats:
        raise UsageError(f'unknown format "{name}". {suggest(name, formats)}')
    render: Callable[[Result], str] = formats[name].load().render
    return render
