"""A source file, as evidence."""

from __future__ import annotations

import contextlib
import io
import sys
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from trtdoctor._files.names import display_path
from trtdoctor._files.text import decode
from trtdoctor._records.errors import Skip
from trtdoctor._records.release import Release
from trtdoctor._records.result import Finding, Interface, Location, Tensor

from . import facts
from .api_names import KIND_BY_MEMBER, KIND_BY_TYPE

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
_SILENCER = "trtdoctor: ignore"

_Fact = TypeVar("_Fact")


class Program:
    """`interface` and `release` are those that the code is held against, where they are known."""

    file: str
    language: str
    interface: Interface | None
    release: Release | None
    notes: tuple[str, ...]
    negative_sizes: tuple[facts.NegativeSize, ...]
    unset_shapes: tuple[facts.UnsetShapes, ...]
    first_profile_slots: tuple[facts.FirstProfileSlots, ...]
    profile_clashes: tuple[facts.ProfileClash, ...]
    bare_builds: tuple[facts.BareBuild, ...]
    implicit_batches: tuple[facts.ImplicitBatch, ...]
    unset_addresses: tuple[facts.UnsetAddresses, ...]
    typed_buffers: tuple[facts.TypedBuffer, ...]
    api_uses: tuple[facts.ApiUse, ...]

    def __init__(
        self,
        file: str,
        text: str,
        language: str,
        interface: Interface | None,
        release: Release | None,
        found: Sequence[facts.Fact],
        notes: Sequence[str],
    ) -> None:
        self.file, self.language, self.interface, self.release = file, language, interface, release
        self.notes = tuple(notes)
        self._lines, self._found = text.split("\n"), found
        self.negative_sizes = self._of(facts.NegativeSize)
        self.unset_shapes = self._of(facts.UnsetShapes)
        self.first_profile_slots = self._of(facts.FirstProfileSlots)
        self.profile_clashes = self._of(facts.ProfileClash)
        self.bare_builds = self._of(facts.BareBuild)
        self.implicit_batches = self._of(facts.ImplicitBatch)
        self.unset_addresses = self._of(facts.UnsetAddresses)
        self.typed_buffers = self._of(facts.TypedBuffer)
        self.api_uses = self._of(facts.ApiUse)

    def _of(self, kind: type[_Fact]) -> tuple[_Fact, ...]:
        return tuple(fact for fact in self._found if isinstance(fact, kind))

    def tensors(self, reference: facts.TensorRef) -> tuple[Tensor, ...]:
        """The model's tensors that a fact can be about."""
        return facts.tensors_of(reference, self.interface) if self.interface else ()

    def location(
        self, line: int, note: str | None = None, role: Literal["cause", "symptom"] = "cause"
    ) -> Location:
        excerpt = self._lines[line - 1].strip()[:300] if 0 < line <= len(self._lines) else None
        return Location(role, self.file, line=line, note=note, excerpt=excerpt)

    def _silences(self, line: int, check: str) -> bool:
        before, found, rest = self._lines[line - 1].partition(_SILENCER)
        if not found or not any(mark in before for mark in ("#", "//", "/*")):
            return False
        return (
            not rest.startswith("[")
            or check in rest[1:].partition("]")[0].replace(",", " ").split()
        )

    def _unsilenced(self, findings: Sequence[Finding]) -> list[Finding]:
        def lines(finding: Finding) -> Iterator[int]:
            return (
                p.line
                for p in finding.locations
                if p.line and p.file == self.file and p.line <= len(self._lines)
            )

        return [
            each
            for each in findings
            if not any(self._silences(line, each.check) for line in lines(each))
        ]


def analyse(
    file: str, text: str, language: str, interface: Interface | None, release: Release | None
) -> Program | None:
    """None if the code does not use TensorRT."""
    if not any(sign in text for sign in _SIGNS):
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
        walk = Walk(source, interface, release)
        found = walk_file(walk)
    except (RecursionError, MemoryError):
        raise Skip("it is nested too deeply to be followed") from None
    finally:
        sys.setrecursionlimit(limit)
    if "uses TensorRT" not in walk.seen:
        return None
    held_to = f"held to {release}" if release else "no release is known: give --target"
    return Program(file, text, language, interface, release, found, (held_to, *source.notes))


def read_program(
    path: Path, language: str, interface: Interface | None, release: Release | None
) -> Program | None:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise Skip(f"it is larger than the limit of {MOST_BYTES >> 20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise Skip(f"it cannot be read: {error.strerror}") from None
    is_python, declared = language == "python", None
    if is_python:
        with contextlib.suppress(SyntaxError, ValueError):
            declared = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return analyse(
        display_path(path),
        decode(data, declared),
        language,
        interface,
        release,
    )
