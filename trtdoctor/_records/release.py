"""TensorRT releases, as far as rules need to tell them apart."""

from __future__ import annotations

import re
from typing import NamedTuple

from .errors import UsageError


class Release(NamedTuple):
    """A release such as 8.5 or 10.3.0.26. `numbers` holds as many parts as are known."""

    numbers: tuple[int, ...]
    rtx: bool = False

    @classmethod
    def parse(cls, text: str) -> Release:
        """Reads "8.5", "10.3.0.26" or "rtx"."""
        match = re.fullmatch(r"(rtx)?[- ]?(\d{1,3}(?:\.\d{1,4}){0,3})?", text.strip().lower())
        if not match or not any(match.groups()):
            raise UsageError(f'"{text}" is not a TensorRT release: write it like 8.5, 10.3 or rtx')
        numbers = tuple(map(int, match[2].split("."))) if match[2] else ()
        return cls(numbers, rtx=bool(match[1]))

    @property
    def api(self) -> tuple[int, int]:
        """The TensorRT release whose API this one has. A bare major means its last minor."""
        if self.rtx:
            return (11, 0)
        major = self.numbers[0]
        return (major, self.numbers[1] if len(self.numbers) > 1 else 6 if major == 8 else 99)

    def matches(self, other: Release) -> bool:
        """Whether the two agree as far as both are known, up to the patch number."""
        return self.rtx == other.rtx and all(
            ours == theirs for ours, theirs in zip(self.numbers[:3], other.numbers, strict=False)
        )

    def __str__(self) -> str:
        product = "TensorRT-RTX" if self.rtx else "TensorRT"
        return f"{product} {'.'.join(map(str, self.numbers))}".strip()
