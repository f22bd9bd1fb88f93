"""This machine's installation, as evidence."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from trtdoctor._records.errors import Interrupted, UsageError
from trtdoctor._records.lazy import once
from trtdoctor._records.release import Release
from trtdoctor._records.result import Environment, Library, Load

from .copies import find_copies, identify, installed_packages

ALONE, TORCH_FIRST = "on its own", "with torch imported first"
_PROBE_SECONDS = 120.0


def _soname(library: Library) -> str:
    if sys.platform == "win32":
        return os.path.basename(library.path)
    return f"lib{library.name.lower()}.so.{library.version.partition('.')[0]}"


def _system() -> str:
    with contextlib.suppress(OSError, KeyError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {platform.machine()}"
    return f"{platform.system()} {platform.release()}, {platform.machine()}"


@contextlib.contextmanager
def _probe() -> Iterator[Any]:
    from trtdoctor._process.worker import Worker

    worker = Worker("the library probe", "trtdoctor._machine.child:Probe", progress=lambda _: None)
    try:
        yield lambda *call: worker.call(*call, doing="loading libraries", limit=_PROBE_SECONDS)
    finally:
        worker.close()


def _observe(scenario: str, modules: Sequence[str], sonames: Sequence[str]) -> Load:
    with _probe() as ask:
        try:
            files, errors = ask("load", modules, sonames)
        except Interrupted as error:
            return Load(scenario, errors=(str(error),))
        libraries = []
        for library in filter(None, map(identify, files)):
            if library.name in ("cuDNN", "cuBLAS"):
                with contextlib.suppress(Interrupted):
                    library = library._replace(
                        version=ask("version", library.name, library.path) or library.version
                    )
            libraries += [library] if library.name != "driver" else []
    return Load(scenario, tuple(libraries), tuple(errors))


class Machine:
    """With `thorough`, loading is observed even where no conflict is possible."""

    def __init__(self, target: Release | None, *, thorough: bool = False) -> None:
        self._target, self._thorough = target, thorough
        self._packages, self._copies = installed_packages(), find_copies()

    @once
    def installed(self) -> Release | None:
        """The Python package's TensorRT, else the first library's. Never TensorRT-RTX."""
        versions = [
            v
            for name, v in self._packages.items()
            if "tensorrt" in name and "rtx" not in name and "llm" not in name
        ]
        for version in versions + [c.version for c in self._copies if c.name == "TensorRT"]:
            with contextlib.suppress(UsageError):
                return Release.parse(version.partition(".post")[0])
        return None

    @property
    def release(self) -> Release | None:
        """The release whose needs the installation is held to."""
        return self._target or self.installed

    def _loads(self) -> Iterator[Load]:
        sonames = [_soname(copy) for copy in self._copies if copy.name in ("cuDNN", "cuBLAS")]
        contested = len(set(sonames)) < len(sonames) and self.release is None
        if (
            self._thorough
            or contested
            or (self.release and self.release.api < (10, 0) and (sonames or self.installed))
        ):
            modules = (
                ["tensorrt"]
                if any("tensorrt" in n and "rtx" not in n for n in self._packages)
                else []
            )
            yield _observe(ALONE, modules, sorted(set(sonames)))
            if "torch" in self._packages:
                yield _observe(TORCH_FIRST, ["torch", *modules], sorted(set(sonames)))

    def _own_versions(self, loads: Sequence[Load]) -> Iterator[Library]:
        """The copies. Where a file's name gives only a major version, the library is asked."""
        loaded = {library.path: library for load in loads for library in load.libraries}
        for copy in self._copies:
            if (
                loads
                and copy.path not in loaded
                and copy.name in ("cuDNN", "cuBLAS")
                and "." not in copy.version
            ):
                with _probe() as ask, contextlib.suppress(Interrupted):
                    copy = copy._replace(
                        version=ask("version", copy.name, copy.path) or copy.version
                    )
            if copy.name != "driver":
                yield loaded.pop(copy.path, copy)
        yield from loaded.values()

    @once
    def environment(self) -> Environment:
        drivers = [copy for copy in self._copies if copy.name == "driver"]
        cuda, gpus, error = None, [], None
        if drivers or self._thorough:
            with _probe() as ask:
                try:
                    cuda, gpus, error = ask("driver")
                except Interrupted as crash:
                    error = str(crash)
        loads = tuple(self._loads())
        return Environment(
            system=_system(),
            python=platform.python_version(),
            container=os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"),
            driver=next((copy.version for copy in drivers if cuda and "." in copy.version), None),
            driver_cuda=cuda,
            driver_error=error,
            gpus=tuple(gpus),
            packages=tuple(sorted(self._packages.items())),
            libraries=tuple(self._own_versions(loads)),
            loads=loads,
        )
