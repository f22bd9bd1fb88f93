"""What a plan file's first bytes tell, with no TensorRT.

The layouts are observed, not specified, so a header that fits none is unknown, never corrupt.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from trtdoctor._records.release import Release

from .mix_ups import mix_up
from .readers import ONNX_START, PLAN_MAGICS

# The serialization tag of `ptrt` plans and of "Version tag does not match" messages.
RELEASE_OF_TAG = {205: (8, 2), 213: (8, 4), 232: (8, 5), 236: (8, 6)}

_HEADER_BYTES = 64
_MOST_METADATA_BYTES = 16 << 20
_TAGGED_VERSION = re.compile(rb"\x02[\x00\x80]\x01\x00(.)" * 4, re.DOTALL)


class PlanHeader(NamedTuple):
    """`offset` is where the plan starts, after Ultralytics' metadata. `mix_up` is (what, fix)."""

    size: int
    known: bool = False
    release: Release | None = None
    expected_size: int | None = None
    offset: int = 0
    mix_up: tuple[str, str] | None = None

    @property
    def truncated(self) -> bool:
        """Whether the file is shorter than its header says."""
        return self.expected_size is not None and self.size < self.expected_size

    @property
    def impostor(self) -> tuple[str, str] | None:
        """The name under which plugins of the first release read `mix_up`."""
        return self.mix_up


def parse_header(head: bytes, size: int) -> PlanHeader:
    magic = head[:4]
    if magic not in PLAN_MAGICS:
        mistaken = mix_up(head)
        if mistaken is None and re.match(ONNX_START, head):
            mistaken = (
                "an ONNX model",
                "Build an engine from it: trtexec --onnx=... --saveEngine=...",
            )
        return PlanHeader(size, mix_up=mistaken)
    if len(head) < 32:
        return PlanHeader(size, known=True, expected_size=32)
    length = int.from_bytes(head[16:24], "little")
    if magic == b"ptrt":
        tag = int.from_bytes(head[8:12], "little")
        spelled = _TAGGED_VERSION.match(head, 24)
        numbers = tuple(b"".join(spelled.groups())) if spelled else RELEASE_OF_TAG.get(tag)
        release = Release(numbers) if numbers and 7 <= numbers[0] <= 8 else None
        if spelled and not head[25]:
            length = int.from_bytes(head[12:16], "little")  # where 7.1 has it
        # The length is trusted only where the layout is one that was seen.
        return PlanHeader(size, True, release, length + 24 if release else None)
    numbers = tuple(head[24:28])
    if magic == b"vtrt":
        plausible = 1 <= numbers[0] <= 6
        return PlanHeader(
            size,
            True,
            Release(numbers if plausible else (), rtx=True),
            length if plausible else None,
        )
    if 8 <= numbers[0] <= 20:
        return PlanHeader(size, True, Release(numbers), length)
    return PlanHeader(size, known=True)


def read_header(path: Path) -> PlanHeader:
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(256)
        offset = 4 + int.from_bytes(head[:4], "little")
        if head[4:5] == b"{" and offset <= min(size, _MOST_METADATA_BYTES):
            file.seek(offset - 1)
            if file.read(1) == b"}":
                return parse_header(file.read(_HEADER_BYTES), size - offset)._replace(offset=offset)
    return parse_header(head, size)
