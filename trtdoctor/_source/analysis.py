"""From the text of a source file to its facts."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from trtdoctor._files.text import is_binary, read_text
from trtdoctor._records.errors import Skip
from trtdoctor._records.release import Release
from trtdoctor._records.result import Interface
from trtdoctor._source.state.events import Event

from .api_names import KIND_BY_MEMBER, KIND_BY_TYPE
from .facts import Fact

MOST_BYTES = 8 << 20
_STACK_FRAMES = 4000
# A file with none of these words does nothing that a check looks at, and is not parsed.
_SIGNS = (
    *KIND_BY_MEMBER,
    *(name for name in KIND_BY_TYPE if name.startswith("I")),
    "import tensorrt",
    "from tensorrt",
    "trt.",
    "createInfer",
    "BuilderFlag",
    "getBindingDimensions",
    "get_binding_shape",
    "getTensorShape",
    "get_tensor_shape",
)


_OF_TENSORRT = re.compile(r"(?:import|from) tensorrt|\btrt\.[A-Za-z]|nvinfer1|NvInfer")


class Analysis(NamedTuple):
    file: str
    text: str
    language: str
    facts: Sequence[Fact]
    gaps: Sequence[str]


def read_source(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise Skip(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
        text = read_text(path)
    except OSError as error:
        raise Skip(f"it cannot be read: {error.strerror}") from None
    if is_binary(text):
        raise Skip("it is not text")
    return text


def mentions_tensorrt(path: Path) -> bool:
    """For a file of any size that is not parsed."""
    with path.open(encoding="latin-1") as lines:
        return any(map(_OF_TENSORRT.search, lines))


def may_use_tensorrt(text: str) -> bool:
    return any(sign in text for sign in _SIGNS)


def analyse(
    file: str, text: str, language: str, interface: Interface | None, release: Release | None
) -> Analysis | None:
    """None if the code does not use TensorRT."""
    if not may_use_tensorrt(text):
        return None
    from trtdoctor._source.interpreter.entry_points import walk_file
    from trtdoctor._source.state.walk import Walk
    from trtdoctor._source.syntax.python import parse_python

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _STACK_FRAMES))
    try:
        if language == "cpp":
            from trtdoctor._source.syntax.cpp import parse_cpp

            source = parse_cpp(text, release)
        else:
            source = parse_python(text)
        walk = Walk(file, source, interface, release)
        found = walk_file(walk)
    except (RecursionError, MemoryError):
        raise Skip("it is nested too deeply to be followed") from None
    finally:
        sys.setrecursionlimit(limit)
    gaps = list(source.notes)
    if walk.cut_short:
        gaps.append(f"it is too intricate: calls were passed over from line {min(walk.cut_short)}")
    # What was not read may be just where TensorRT is used.
    if Event.USES_TENSORRT not in walk.seen and not (gaps and _OF_TENSORRT.search(text)):
        return None
    return Analysis(file, text, language, found, gaps)
