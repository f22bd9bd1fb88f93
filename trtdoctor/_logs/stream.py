"""Cuts a log of any size and encoding into chunks of whole lines, in UTF-8."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Callable, Iterator

from trtdoctor._files.text import encoding_of

CHUNK_BYTES = 4 << 20
MOST_LINE_BYTES = 1 << 20
_SAMPLE_BYTES = 64 << 10

_COLOUR = re.compile(rb"(?:\x1b|\\033|\\x1b|\\u001b|\^\[|\xe2\x90\x9b)\[[0-9;?]*[A-Za-z]")


def _utf8_blocks(read: Callable[[int], bytes]) -> Iterator[bytes]:
    blocks = iter(functools.partial(read, CHUNK_BYTES), b"")
    first = next(blocks, b"")
    encoding = encoding_of(first[:_SAMPLE_BYTES])
    return map(str.encode, codecs.iterdecode(itertools.chain([first], blocks), encoding, "replace"))


def _tidy(chunk: bytes) -> bytes:
    if b"\r" in chunk:
        # Beside newlines, a lone carriage return is a progress bar redrawing its line.
        lone = b" " if b"\n" in chunk else b"\n"
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", lone)
    if b"\0" in chunk:
        # PowerShell's >> appends UTF-16 to a file that began as ASCII.
        chunk = chunk.replace(b"\0", b"")
    return _COLOUR.sub(b"", chunk) if b"\x1b" in chunk or b"[0m" in chunk else chunk


def chunks(read: Callable[[int], bytes], on_cut: Callable[[bytes], None]) -> Iterator[bytes]:
    """Each chunk is whole lines, without the last newline. An overlong line keeps its two ends."""
    rest = b""
    for block, following in itertools.pairwise(itertools.chain(_utf8_blocks(read), [None])):
        data = rest + (block or b"")
        if following is None and len(data) <= CHUNK_BYTES:
            # A last line with no newline may still continue the message above it.
            yield _tidy(data).removesuffix(b"\n")
            return
        end = data.rfind(b"\n")
        if end < 0:
            end = data.rfind(b"\r", 0, -1)
        rest = data[end + 1 :]
        if len(rest) > MOST_LINE_BYTES:
            on_cut(rest[MOST_LINE_BYTES // 2 : -MOST_LINE_BYTES // 2])
            rest = rest[: MOST_LINE_BYTES // 2] + rest[-MOST_LINE_BYTES // 2 :]
        if end >= 0:
            yield _tidy(data[: end + 1]).removesuffix(b"\n")
    if rest:
        yield _tidy(rest)
