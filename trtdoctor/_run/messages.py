"""Offers a log's messages to the checks that have a pattern for them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from trtdoctor._logs.entries import Entry
from trtdoctor._logs.patterns import Pattern
from trtdoctor._records.result import Finding
from trtdoctor.evidence._log import Log, Message

from .check import Check, Signature

_pattern = functools.cache(Pattern)


class Signatures:
    def __init__(self, checks: Sequence[Check]) -> None:
        self._all = [
            (check, signature, _pattern(signature.pattern))
            for check in checks
            for signature in check._signatures
        ]
        self.patterns = [pattern for _, _, pattern in self._all]

    def matching(
        self, log: Log, entry: Entry, fallback: bool
    ) -> Iterator[tuple[Check, Signature, Message]]:
        # A function's patterns are in order of detail, and the first to match wins.
        answered = set()
        for check, signature, pattern in self._all:
            if signature.fallback == fallback and signature.explain not in answered:
                for match in pattern.find(entry.readings, entry.squeezed):
                    answered.add(signature.explain)
                    yield check, signature, Message(log, entry, match)


def collapse(findings: Sequence[Finding]) -> list[Finding]:
    """Findings that say the same become one, with the lines of all."""
    alike: dict[tuple[str, ...], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.check, finding.severity, finding.message), []).append(finding)
    collapsed = []
    for first, *others in alike.values():
        known = {place.line for place in first.locations}
        more = {
            place.line: replace(place, role="symptom")
            for each in others
            for place in each.locations
            if place.line not in known
        }
        collapsed.append(replace(first, locations=(*first.locations, *more.values())))
    return collapsed
