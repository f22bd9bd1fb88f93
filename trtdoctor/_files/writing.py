"""The one way to write a file: whole or not at all, and never over one that is the user's."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from trtdoctor._records.errors import UsageError

from .cache_folder import cache_folder
from .names import sha256


def _partial_name(path: Path) -> str:
    return f".{path.name[:100]}.{os.urandom(8).hex()}.partial"


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete, and leaves nothing behind otherwise."""
    partial = path.with_name(_partial_name(path))
    try:
        with partial.open("xb") as stream:
            yield stream
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def refuse_inputs(output: Path, inputs: Iterable[Path | None]) -> None:
    if os.path.exists(output) and any(
        p and os.path.exists(p) and output.samefile(p) for p in inputs
    ):
        raise UsageError(f"{output} is an input of this run, and inputs are never overwritten")


def _refuse_foreign(path: Path, is_ours: Callable[[Path], bool], advice: str) -> None:
    with _naming(path):
        if os.path.isfile(path) and path.stat().st_size and not is_ours(path):
            raise UsageError(f"cannot write {path}: it holds something else. {advice}")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


def write_file(path: Path, data: bytes, is_ours: Callable[[Path], bool], advice: str) -> None:
    """A file that is there already is replaced only if `is_ours` says that it may be."""
    _refuse_foreign(path, is_ours, advice)
    with _naming(path):
        with contextlib.suppress(FileNotFoundError):
            # Also the way to learn of a loop of links.
            if not stat.S_ISREG(path.stat().st_mode):
                # A device or a pipe, such as /dev/stdout, is written to and never replaced.
                with contextlib.suppress(BrokenPipeError):
                    path.write_bytes(data)
                return
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(Path(os.path.realpath(path))) as stream:
            stream.write(data)


def _receipt(path: Path, digest: str) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(path)) + digest.encode()).hexdigest()
    return cache_folder() / "written" / name


def deliver(files: Iterable[tuple[Path, Path]], force: bool) -> None:
    """Moves each finished file to its place, if none would replace something of the user's.

    People edit a runner, and a repaired model looks like any other. So only a receipt for its
    exact content shows that a file is still as trtdoctor wrote it.
    """
    moves = [(made, place, sha256(made)) for made, place in files]
    for _, place, digest in moves:

        def is_ours(path: Path, digest: str = digest) -> bool:
            return force or (found := sha256(path)) == digest or _receipt(path, found).exists()

        _refuse_foreign(place, is_ours, "Give --force to replace it.")
    for made, place, digest in moves:
        with _naming(place):
            if os.path.exists(place) and not os.path.isfile(place):
                place.write_bytes(made.read_bytes())
            else:
                os.replace(made, place)
        # With no receipt, the next run merely asks for --force.
        with contextlib.suppress(OSError):
            receipt = _receipt(place, digest)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()


@contextlib.contextmanager
def staging(output: Path) -> Iterator[Path]:
    """A name like `output`'s in a folder of its own, from which `deliver` can move it."""
    import shutil
    import tempfile

    is_device = os.path.exists(output) and not os.path.isfile(output)
    # Named before it is made: TemporaryDirectory leaves it behind if a signal follows its mkdir.
    folder = Path(tempfile.gettempdir() if is_device else output.parent, _partial_name(output))
    try:
        with _naming(output):
            folder.mkdir(0o700, parents=True)
            yield folder / output.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)
