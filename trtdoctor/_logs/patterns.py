"""The regular expressions that checks look for in a log."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A wrapped line can gain or lose a space, so any space in `pattern` is optional."""
    # Not in a set or a lookbehind, where a repeat means something else or is refused.
    kept = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?<[=!](?:\\.|\([^()]*\)|[^()\\])*\)"
    loose = re.sub(rf"({kept})| (?![*+?{{])", lambda match: match[1] or r"\s*", pattern)
    return re.compile(loose, re.IGNORECASE)


def longest_literal(pattern: str) -> str:
    """The longest text, in lower case, that every match of `pattern` holds. It may be empty."""
    escaped = re.sub(r"\\([^\w\s])", lambda match: chr(0xE000 + ord(match[1])), pattern)
    flat, count = re.sub(r"\[[^\]]*\]|\\\w", "\0", escaped), 1
    while count:
        # A group that has no alternatives and is not optional is as good as its content.
        flat = re.sub(r"\((?:\?P<\w+>|\?:|(?!\?))([^()|]*)\)(?![?*{])", "\0\\1\0", flat)
        flat, count = re.subn(r"\([^()]*\)", "\0", flat)
    pieces = [] if "|" in flat else re.split(r".(?:[?*]|\{[\d,]*\})|[\0.+^$]", flat)
    literal = max(pieces, key=len, default="").strip().lower()
    return re.sub("[\ue000-\ue07f]", lambda match: chr(ord(match[0]) - 0xE000), literal)


class Pattern:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self.literal = longest_literal(pattern)
        self.squeezed = self.literal.replace(" ", "")

    def find(self, readings: Sequence[str], squeezed: str) -> list[re.Match[str]]:
        """The matches in the first of `readings` that has any. `squeezed` is their quick form."""
        if self.squeezed in squeezed:
            for reading in readings:
                if matches := list(compiled(self._pattern).finditer(reading)):
                    return matches
        return []
