"""A source file, and what it was seen to do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from trtdoctor._records.release import Release
from trtdoctor._records.result import Finding, Interface, Location, Tensor
from trtdoctor._source import facts
from trtdoctor._source.analysis import Analysis

_SILENCER = "trtdoctor: ignore"


_Fact = TypeVar("_Fact")


class Program:
    """A Python or C++ file that uses TensorRT. `language` is "python" or "cpp".

    `interface` and `release` are those that the code is held against, where they are known.
    `calls` lists its calls into TensorRT, by line; the other tuples hold what may be faults.
    """

    file: str
    language: str
    interface: Interface | None
    release: Release | None
    notes: tuple[str, ...]
    calls: tuple[facts.TensorRTCall, ...]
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
        self, analysis: Analysis, interface: Interface | None, release: Release | None
    ) -> None:
        self.file, self.language = analysis.file, analysis.language
        self.interface, self.release = interface, release
        held_to = f"held to {release}" if release else "no release is known: give --target"
        self.notes = (held_to, *analysis.gaps)
        self._lines, self._found = analysis.text.split("\n"), analysis.facts
        self.calls = tuple(sorted(self._of(facts.TensorRTCall), key=lambda call: call.line))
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
        """A line of the file, with its text."""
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
