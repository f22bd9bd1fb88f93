"""From findings to a verdict: one finding for each cause, fingerprints, baselines and merging."""

from __future__ import annotations

import collections
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from trtdoctor._records.result import (
    SEVERITIES,
    CheckRun,
    Finding,
    Location,
    Outcome,
    Result,
    Subject,
)

# For one file, the outcome that says most wins. Across files, a skip must not hide behind a pass.
_WITHIN_A_FILE: tuple[Outcome, ...] = ("crashed", "failed", "passed", "skipped")
_ACROSS_FILES: tuple[Outcome, ...] = ("crashed", "failed", "skipped", "passed")


def _rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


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
                and _rank(cause) <= _rank(symptom)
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
    return sorted(kept.values(), key=_rank)


def confirmed(in_code: Sequence[Finding], logged: Sequence[Finding]) -> list[Finding]:
    """Where a ticket's log shows the fault that its code holds, the two become one finding."""
    joined, left = [], list(logged)
    for finding in in_code:
        if witness := next((each for each in left if each.check == finding.check), None):
            left.remove(witness)
            symptom = replace(witness.locations[0], role="symptom", note=witness.message)
            # A warning about code ends with its condition, which the log has now settled.
            proof = finding.proof[:-1] if finding.severity == "warning" else finding.proof
            severity = min(finding, witness, key=_rank).severity
            finding = replace(
                finding, severity=severity, locations=(*finding.locations, symptom), proof=proof
            )
        joined.append(finding)
    return joined + left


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


def combine_runs(
    runs: Iterable[CheckRun], order: Sequence[Outcome] = _WITHIN_A_FILE
) -> tuple[CheckRun, ...]:
    """One entry for each check."""
    groups: dict[str, list[CheckRun]] = {}
    for run in runs:
        groups.setdefault(run.check, []).append(run)
    combined = []
    for check, group in groups.items():
        outcome = min((run.outcome for run in group), key=order.index)
        reasons = list(
            dict.fromkeys(run.reason for run in group if run.outcome == outcome and run.reason)
        )
        shown = reasons[: 1 if order is _WITHIN_A_FILE else 5]
        combined.append(CheckRun(check, outcome, "; ".join(shown)))
    return tuple(combined)


def _overall_checks(result: Result) -> tuple[CheckRun, ...]:
    by_kind: dict[str, list[CheckRun]] = {}
    for subject in result.subjects:
        peers = sum(other.kind == subject.kind for other in result.subjects[:200])
        prefix = f"{subject.file}: " if peers > 1 else ""
        by_kind.setdefault(subject.kind, []).extend(
            run._replace(reason=run.reason and prefix + run.reason) for run in subject.checks
        )
    runs = [run for group in by_kind.values() for run in combine_runs(group, _ACROSS_FILES)]
    ran = {run.check for run in runs}
    return tuple(sorted(combine_runs([*runs, *(r for r in result.checks if r.check not in ran)])))


def _missing_stages(result: Result) -> list[str]:
    staged = [subject for subject in result.subjects if subject.stages]
    missing = [
        f"{subject.file}: the required stage {stage.stage} did not run: {stage.detail}"
        for subject in staged
        for stage in subject.stages
        if stage.stage in result.require and stage.needed and not stage.ran
    ]
    unstaged = [
        f"the required stage {stage} did not run: no model or engine was given"
        for stage in result.require
    ]
    return missing if staged else unstaged


def conclude(result: Result, baseline: Result | None = None) -> Result:
    """Derives the outcomes and the verdict. `result.checks` may list checks that never ran."""
    findings = result.findings
    if baseline is not None:
        known = {finding.fingerprint for finding in baseline.findings}
        findings = tuple(replace(each, in_baseline=each.fingerprint in known) for each in findings)
    checks = _overall_checks(result)
    crashes = [f"{run.reason}" for run in checks if run.outcome == "crashed"]
    lasting = [reason for reason in result.incomplete if "the required stage" not in reason]
    incomplete = tuple(dict.fromkeys([*lasting, *crashes, *_missing_stages(result)]))
    failed = any(map(result.gates, findings))
    return replace(
        result,
        verdict="fail" if failed else "incomplete" if incomplete else "pass",
        findings=tuple(sorted(findings, key=_rank)),
        checks=checks,
        incomplete=incomplete,
    )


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
