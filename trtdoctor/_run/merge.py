"""Joins the results of several runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from trtdoctor._records.result import SEVERITIES, Finding, Result, Stage, Subject

from .symptoms import with_symptoms, without_symptoms
from .verdict import combine_runs, reopened


def _progress(stage: Stage) -> tuple[bool, ...]:
    return stage.ran, not stage.needed, stage.refused


def _merge_subject(first: Subject, second: Subject) -> Subject:
    others = {stage.stage: stage for stage in second.stages}
    fuller = second if second.engine_runs and not first.engine_runs else first
    # A stage that one machine took to its end leaves no gap, whatever the other made of it.
    whole = {
        stage.stage
        for each in (first, second)
        for stage in each.stages
        if (stage.ran or not stage.needed) and all(gap.stage != stage.stage for gap in each.gaps)
    }
    own_rules = [each.require for each in (first, second) if each.require is not None]
    return replace(
        fuller,
        gaps=tuple(
            gap for gap in dict.fromkeys(first.gaps + second.gaps) if gap.stage not in whole
        ),
        require=tuple(dict.fromkeys(sum(own_rules, ()))) if own_rules else None,
        hashes=first.hashes | second.hashes,
        stages=tuple(
            max(stage, others.get(stage.stage, stage), key=_progress) for stage in first.stages
        ),
        checks=combine_runs(first.checks + second.checks),
        assumptions=tuple(dict.fromkeys(first.assumptions + second.assumptions)),
        reference_runs=first.reference_runs or second.reference_runs,
    )


def _merge_finding(first: Finding, second: Finding) -> Finding:
    """One fault as two runs saw it. Either may have seen more of it."""
    if first.in_baseline and not second.in_baseline:
        first, second = second, first
    own, other = without_symptoms(first), without_symptoms(second)
    known = {replace(place, note=None) for place in own.locations}
    more = [place for place in other.locations if replace(place, note=None) not in known]
    said = {each.message for each in first.symptoms}
    symptoms = [*first.symptoms, *(each for each in second.symptoms if each.message not in said)]
    return with_symptoms(replace(own, locations=(*own.locations, *more)), symptoms)


def merge(results: Sequence[Result]) -> Result:
    """Joins shards, or runs of the same files on different machines, under the strictest gate."""
    results = list(map(reopened, results))
    subjects: dict[object, Subject] = {}
    for subject in (subject for result in results for subject in result.subjects):
        key = (subject.file, subject.kind, subject.hashes.get(subject.file))
        subjects[key] = _merge_subject(subjects[key], subject) if key in subjects else subject
    # What one job left out, such as a model that git ignores, another may have been given.
    read = {file for each in subjects.values() for file in each.hashes}
    kept = [each for each in subjects.values() if each.hashes or each.file not in read]
    findings: dict[object, Finding] = {}
    for finding in (finding for result in results for finding in result.findings):
        name = finding.fingerprint or id(finding)
        findings[name] = _merge_finding(findings[name], finding) if name in findings else finding

    def union(field: str) -> tuple:  # type: ignore[type-arg]
        return tuple(dict.fromkeys(item for result in results for item in getattr(result, field)))

    return replace(
        results[0],
        findings=tuple(findings.values()),
        checks=union("checks"),
        subjects=tuple(kept),
        environments=union("environments"),
        explanations={k: v for result in results for k, v in result.explanations.items()},
        incomplete=union("incomplete"),
        commands=union("commands"),
        require=union("require"),
        fail_on=max((result.fail_on for result in results), key=("never", *SEVERITIES).index),
    )
