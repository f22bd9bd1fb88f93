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

_MOST_LOCATIONS = 4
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
    """Findings that say the same become one."""
    distinct: dict[tuple[str, ...], Finding] = {}
    for finding in findings:
        key = (finding.check, finding.severity, finding.message)
        first = distinct.setdefault(key, finding)
        known = {place.line for place in first.locations}
        more = [
            replace(place, role="symptom") for place in finding.locations if place.line not in known
        ]
        places = (*first.locations, *more)[: max(_MOST_LOCATIONS, len(first.locations))]
        distinct[key] = replace(first, locations=places)
    return list(distinct.values())
