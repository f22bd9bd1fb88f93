"""Writing, hashing and naming files."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from trtdoctor._records.errors import UsageError

# ONNX has no magic number: this is its IR version, and the tag of the field after it.
ONNX_START = rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]"


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete, and leaves nothing behind otherwise."""
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
        os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def output_file(path: Path) -> Iterator[BinaryIO]:
    """An atomic file that the user asked for; a failure names it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(path) as stream:
            yield stream
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from None


def refuse_overwrite(output: Path, *inputs: Path) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"{output} is an input of this run, and inputs are never overwritten")


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def display_path(path: Path) -> str:
    """Relative to the working folder where possible, so that results agree across checkouts."""
    absolute = Path(os.path.abspath(path))
    here = Path.cwd()
    shown = absolute.relative_to(here) if absolute.is_relative_to(here) else path
    return os.fsencode(shown.as_posix()).decode("utf-8", "replace")


def cache_folder() -> Path:
    if chosen := os.environ.get("TRTDOCTOR_CACHE_DIR"):
        return Path(chosen)
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(base), "trtdoctor")


def impostor(head: bytes) -> tuple[str, str] | None:
    """What a file that begins with `head` really is, and what to do, if it is a common mix-up."""
    start = head.lstrip().lower()
    if not head:
        return "an empty file", "Copy or export it again; the step that wrote it failed."
    if head.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer", "Run `git lfs pull` to fetch the real file."
    if start.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "an HTML page", "Download the raw file, not the page that shows it."
    if head.startswith(b"PK\x03\x04") or (head[0] == 0x80 and head[1:2] in b"\x02\x03\x04\x05"):
        return (
            "a PyTorch checkpoint or other pickle"
            if head[0] == 0x80 or b".pkl" in head
            else "a zip archive",
            "Export a PyTorch model with torch.onnx.export. For a torch2trt checkpoint, save "
            "`model.engine.serialize()` to a file of its own.",
        )
    return None
