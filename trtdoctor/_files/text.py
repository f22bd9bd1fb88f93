"""Text files as people really save them."""

import io
import re
from pathlib import Path

import charset_normalizer

# ASCII, which holds every word that matters, survives a wrong choice among these. UTF-16 and
# UTF-32 are chosen only for their byte order mark, and Latin-1 takes any bytes at all.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "gb18030", "cp932", "latin_1"]


def encoding_of(sample: bytes) -> str:
    matches = charset_normalizer.from_bytes(sample, threshold=100, cp_isolation=_ENCODINGS)
    return matches[0].encoding


def read_text(path: Path) -> str:
    """With newlines for line ends. Python too is read so, as `tokenize.open` refuses UTF-16."""
    data = path.read_bytes()
    text = data.decode(encoding_of(data)).replace("\0", "").strip("\ufeff\x1a")
    return io.StringIO(text, newline=None).read()


def is_binary(text: str) -> bool:
    start = text[:4096]
    return len(re.findall(r"[\x01-\x08\x0e-\x19]", start)) > len(start) / 25
