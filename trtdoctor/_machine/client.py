"""The parent's questions to the process that loads libraries. Each gets a fresh one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from trtdoctor._process.worker import Answer, Worker
from trtdoctor._records.errors import Interrupted
from trtdoctor._records.result import Library, Load

from .copies import identify

if TYPE_CHECKING:
    from .child import Probe

_PROBE_SECONDS = 120.0


def _service() -> Probe:
    from .child import Probe

    return Probe()


def _probe() -> contextlib.closing[Worker[Probe]]:
    make = functools.partial(_service)
    return contextlib.closing(Worker("the library probe", make, progress=lambda _: None))


def _ask(probe: Worker[Probe], question: Callable[[Probe], Answer]) -> Answer:
    return probe.call(question, doing="loading libraries", limit=_PROBE_SECONDS)


def _as_it_says(probe: Worker[Probe], library: Library) -> Library:
    if library.name in ("cuDNN", "cuBLAS"):
        with contextlib.suppress(Interrupted):
            version = _ask(probe, lambda child: child.version(library.name, library.path))
            return library._replace(version=version or library.version)
    return library


def with_own_version(library: Library) -> Library:
    """`library`, with the version that it reports itself."""
    with _probe() as probe:
        return _as_it_says(probe, library)


def observe(scenario: str, modules: Sequence[str], sonames: Sequence[str]) -> Load:
    """What a process ends up with that imports `modules` and then opens `sonames`."""
    with _probe() as probe:
        try:
            files, errors = _ask(probe, lambda child: child.load(modules, sonames))
        except Interrupted as error:
            return Load(scenario, errors=(str(error),))
        loaded = [each for each in map(identify, files) if each and each.name != "driver"]
        return Load(scenario, tuple(_as_it_says(probe, each) for each in loaded), tuple(errors))


def ask_driver() -> tuple[str | None, list[str], str | None]:
    """The newest CUDA that the driver supports, the GPUs, and the error that hid them."""
    with _probe() as probe:
        try:
            return _ask(probe, lambda child: child.driver())
        except Interrupted as crash:
            return None, [], str(crash)
