"""Reads a log once, and keeps what checks can ask about."""

from __future__ import annotations

import contextlib
import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from trtdoctor._files.names import display_path
from trtdoctor._inputs.readers import STDIN
from trtdoctor._records.errors import UsageError

from .entries import Collector, Entry, is_error
from .patterns import Pattern
from .stream import chunks

# What people paste comes at the top, or makes up a short ticket.
PASTED_BYTES = 512 << 10


class Reading:
    """The start of a log, its errors, and the messages that one of `patterns` matches."""

    def __init__(self, file: str, patterns: Sequence[Pattern], *, numbered: bool = True) -> None:
        self.file, self.numbered, self._patterns = file, numbered, patterns
        self.collector = Collector([pattern.literal for pattern in patterns], self._matters)
        self.head = b""
        self.hash = hashlib.sha256()
        self.has_long_line = False

    def _matters(self, entry: Entry) -> bool:
        return is_error(entry.text) or any(
            pattern.find(entry.readings, entry.squeezed) for pattern in self._patterns
        )

    @property
    def entries(self) -> list[Entry]:
        return list(self.collector.entries.values())


def read_log(path: Path, patterns: Sequence[Pattern]) -> Reading:
    reading = Reading("<stdin>" if path == STDIN else display_path(path), patterns)

    def on_long_line() -> None:
        reading.has_long_line = True

    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as stream:

        def read(size: int) -> bytes:
            block = stream.read(size)
            reading.hash.update(block)
            return block

        for chunk in chunks(read, on_long_line):
            reading.head = reading.head or chunk[:PASTED_BYTES]
            reading.collector.feed(chunk)
    start = reading.head[:4096]
    if len(re.findall(rb"[\x01-\x08\x0e-\x1a]", start)) > len(start) / 25:
        raise UsageError(f"{reading.file} is binary, but neither an ONNX model nor a TensorRT plan")
    return reading


def read_lines(file: str, lines: Sequence[str], patterns: Sequence[Pattern]) -> Reading:
    """What TensorRT said about `file`. There are no line numbers to point at."""
    reading = Reading(file, patterns, numbered=False)
    reading.collector.feed("\n".join(lines).encode())
    return reading
