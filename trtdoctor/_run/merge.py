"""Joins the results of several runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from trtdoctor._records.result import SEVERITIES, Finding, Result, Subject

from .verdict import combine_runs


def _merge_subject(first: Subject, second: Subject) -> Subject:
    others = {stage.stage: stage for stage in second.stages}
    fuller = second if second.engine_runs and not first.engine_runs else first
    return replace(
        fuller,
        hashes=first.hashes | second.hashes,
        stages=tuple(
            stage if stage.ran else others.get(stage.stage, stage) for stage in first.stages
        ),
        checks=combine_runs(first.checks + second.checks),
        assumptions=tuple(dict.fromkeys(first.assumptions + second.assumptions)),
        reference_runs=first.reference_runs or second.reference_runs,
    )


def merge(results: Sequence[Result]) -> Result:
    """Joins shards, or runs of the same files on different machines, under the strictest gate."""
    subjects: dict[object, Subject] = {}
    for subject in (subject for result in results for subject in result.subjects):
        key = (subject.file, subject.kind, subject.hashes.get(subject.file))
        subjects[key] = _merge_subject(subjects[key], subject) if key in subjects else subject
    findings: dict[object, Finding] = {}
    for finding in (finding for result in results for finding in result.findings):
        key_of_finding = finding.fingerprint or id(finding)
        if key_of_finding not in findings or findings[key_of_finding].in_baseline:
            findings[key_of_finding] = finding

    def union(field: str) -> tuple:  # type: ignore[type-arg]
        return tuple(dict.fromkeys(item for result in results for item in getattr(result, field)))

    return replace(
        results[0],
        findings=tuple(findings.values()),
        checks=union("checks"),
        subjects=tuple(subjects.values()),
        environments=union("environments"),
        explanations={k: v for result in results for k, v in result.explanations.items()},
        incomplete=union("incomplete"),
        commands=union("commands"),
        require=union("require"),
        fail_on=max((result.fail_on for result in results), key=("never", *SEVERITIES).index),
    )
