"""What makes a finding the same one in a later run."""

from __future__ import annotations

import collections
import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace

from trtdoctor._records.result import Finding, Location


def fingerprinted(findings: Iterable[Finding], subject: str) -> list[Finding]:
    """A fingerprint survives new weights, other batch sizes and moved lines."""
    seen: collections.Counter[tuple[object, ...]] = collections.Counter()
    marked = []
    for finding in findings:
        place = next(iter(finding.locations), Location("cause"))
        text = re.sub(r"[\d\s]+", "", place.excerpt or "")
        identity = (finding.check, finding.severity, subject, place.node, place.tensor, text)
        seen[identity] += 1
        digest = hashlib.sha256(ascii((identity, seen[identity])).encode()).hexdigest()[:16]
        marked.append(replace(finding, subject=subject, fingerprint=digest))
    return marked
