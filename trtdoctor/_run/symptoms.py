"""One finding for each cause: its consequences are attached to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from trtdoctor._records.result import Finding, Location, rank


def fold_symptoms(findings: Sequence[Finding]) -> list[Finding]:
    """Attaches each finding to the one that caused it, if that one is at least as severe."""
    kept = dict(enumerate(findings))
    # Backwards, so that of two findings that could explain each other the first one stays.
    for index in reversed(range(len(findings))):
        symptom = kept[index]
        causes = (
            [
                position
                for position, cause in kept.items()
                if position != index
                and not {cause.check, "*"}.isdisjoint(symptom.caused_by)
                and rank(cause) <= rank(symptom)
            ]
            if symptom.caused_by
            else []
        )
        if causes:
            best = min(
                causes, key=lambda position: (kept[position].check != symptom.check, position)
            )
            cause, (first, *rest) = kept[best], symptom.locations or (Location("symptom"),)
            moved = [replace(first, role="symptom", note=symptom.message)]
            moved += [place for place in rest if place.role == "symptom" and place.line]
            known = {(place.file, place.line) for place in cause.locations if place.line}
            moved = [place for place in moved if (place.file, place.line) not in known]
            kept[best] = replace(cause, locations=(*cause.locations, *moved))
            del kept[index]
    return sorted(kept.values(), key=rank)


def confirmed(in_code: Sequence[Finding], logged: Sequence[Finding], log: str) -> list[Finding]:
    """Where a ticket's log shows the fault that its code holds, the two become one finding."""
    joined, left = [], list(logged)
    for finding in in_code:
        pasted = any(place.file == log and place.line for place in finding.locations)
        if pasted and (
            witness := next((each for each in left if each.check == finding.check), None)
        ):
            left.remove(witness)
            symptom = replace(witness.locations[0], role="symptom", note=witness.message)
            proof = tuple(line for line in finding.proof if line != finding.condition)
            severity = min(finding, witness, key=rank).severity
            finding = replace(
                finding,
                severity=severity,
                locations=(*finding.locations, symptom),
                proof=proof,
                condition=None,
            )
        joined.append(finding)
    return joined + left
