"""Text files as people really save them."""

from __future__ import annotations

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def wide_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark, or UTF-16's zero bytes, announce."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:400:2], head[1:400:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > odd.count(0) else None


def decode(data: bytes, declared: str | None = None) -> str:
    """Decodes `data`, with every kind of line end turned into a newline."""
    try:
        text = data.decode(wide_encoding(data) or declared or "utf-8")
    except (UnicodeError, LookupError):
        # Some legacy code page. The keywords and names that matter are ASCII in all of them.
        text = data.decode(wide_encoding(data) or "cp1252", "replace")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
