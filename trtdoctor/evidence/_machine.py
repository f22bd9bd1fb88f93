"""This machine's installation, as evidence."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from collections.abc import Iterator, Sequence

from trtdoctor._machine.copies import find_copies, installed_packages
from trtdoctor._records.errors import UsageError
from trtdoctor._records.lazy import once
from trtdoctor._records.release import Release
from trtdoctor._records.result import Environment, Library, Load

ALONE, TORCH_FIRST = "on its own", "with torch imported first"


def _soname(library: Library) -> str:
    if sys.platform == "win32":
        return os.path.basename(library.path)
    return f"lib{library.name.lower()}.so.{library.version.partition('.')[0]}"


def _system() -> str:
    with contextlib.suppress(OSError, KeyError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {platform.machine()}"
    return f"{platform.system()} {platform.release()}, {platform.machine()}"


class Machine:
    """This machine. With `thorough`, loading is observed even where no conflict is possible."""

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
            from trtdoctor._machine.client import observe

            modules = (
                ["tensorrt"]
                if any("tensorrt" in n and "rtx" not in n for n in self._packages)
                else []
            )
            yield observe(ALONE, modules, sorted(set(sonames)))
            if "torch" in self._packages:
                yield observe(TORCH_FIRST, ["torch", *modules], sorted(set(sonames)))

    def _own_versions(self, loads: Sequence[Load]) -> Iterator[Library]:
        """The copies. Where a file's name gives only a major version, the library is asked."""
        loaded = {library.path: library for load in loads for library in load.libraries}
        for copy in self._copies:
            if loads and copy.path not in loaded and "." not in copy.version:
                from trtdoctor._machine.client import with_own_version

                copy = with_own_version(copy)
            if copy.name != "driver":
                yield loaded.pop(copy.path, copy)
        yield from loaded.values()

    @once
    def environment(self) -> Environment:
        """The driver, the GPUs, the packages, and each copy of NVIDIA's libraries."""
        drivers = [copy for copy in self._copies if copy.name == "driver"]
        cuda, gpus, error = None, list[str](), None
        if drivers or self._thorough:
            from trtdoctor._machine.client import ask_driver

            cuda, gpus, error = ask_driver()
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
