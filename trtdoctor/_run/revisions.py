"""Holds a result against a baseline: what was known before, and what has changed since."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from trtdoctor._options.settings import Settings
from trtdoctor._records.redaction import anonymiser
from trtdoctor._records.result import Finding, Gap, Result
from trtdoctor.evidence._revision import Revision

from .baseline import against
from .check import Check
from .examination import Examination
from .verdict import combine_runs


def compared(result: Result, baseline: Result, checks: Sequence[Check]) -> Result:
    """It needs only the two results, so a saved one can be compared later."""
    comparing = {check.id: check for check in checks if "revision" in check._handlers}
    # What these found in a saved result was a difference from another baseline.
    only_compare = {name for name, check in comparing.items() if len(check._handlers) == 1}
    anonymous = anonymiser()
    earlier = {
        (anonymous(each.file), each.kind): each
        for each in reversed(baseline.subjects)
        if each.stages
    }
    changes: dict[str, Finding] = {}
    subjects = []
    for subject in result.subjects:
        runs = [run for run in subject.checks if run.check not in only_compare]
        if before := earlier.get((anonymous(subject.file), subject.kind)):
            examination = Examination(
                list(comparing.values()), Settings(ignore=subject.switched_off)
            )
            examination.show("revision", Revision(before, subject))
            examined, found = examination.finish(subject)
            skipped = (
                run for run in examined.checks if run.outcome == "skipped" and before.interface
            )
            gaps = [Gap(f"it was not compared with the baseline: {run.reason}") for run in skipped]
            subject = replace(
                subject,
                checks=combine_runs([*runs, *examined.checks]),
                gaps=tuple(dict.fromkeys([*subject.gaps, *gaps])),
            )
            changes |= {each.fingerprint: each for each in found}
        subjects.append(subject)
    rest = tuple(each for each in result.findings if each.check not in only_compare)
    marked = against(baseline, replace(result, findings=rest))
    explained = {each.check: comparing[each.check].explanation for each in changes.values()}
    return replace(
        marked,
        findings=(*marked.findings, *changes.values()),
        subjects=tuple(subjects),
        explanations=result.explanations | explained,
    )
