"""From findings and outcomes to a verdict."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from trtdoctor._records.result import CheckRun, Outcome, Result, Subject, rank

# For one file, the outcome that says most wins. Across files, a skip must not hide behind a pass.
_WITHIN_A_FILE: tuple[Outcome, ...] = ("crashed", "failed", "passed", "skipped")
_ACROSS_FILES: tuple[Outcome, ...] = ("crashed", "failed", "skipped", "passed")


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
    peers = collections.Counter(subject.kind for subject in result.subjects)
    for subject in result.subjects:
        prefix = f"{subject.file}: " if peers[subject.kind] > 1 else ""
        by_kind.setdefault(subject.kind, []).extend(
            run._replace(reason=run.reason and prefix + run.reason) for run in subject.checks
        )
    runs = [run for group in by_kind.values() for run in combine_runs(group, _ACROSS_FILES)]
    ran = {run.check for run in runs}
    return tuple(sorted(combine_runs([*runs, *(r for r in result.checks if r.check not in ran)])))


def _unmet_requirements(result: Result) -> Iterator[str]:
    for subject in result.subjects:
        required = result.require if subject.require is None else subject.require
        for stage in subject.stages:
            if stage.stage in required and stage.needed and not stage.ran:
                status = "was refused" if stage.refused else stage.status
                yield f"{subject.file}: the required stage {stage.stage} {status}: {stage.detail}"
        for gap in subject.gaps:
            if gap.stage == "source" and "source" in required:
                yield f"{subject.file}: the required stage source did not finish: {gap.reason}"
    if not any(subject.stages for subject in result.subjects):
        for name in result.require:
            if name != "source":
                yield f"the required stage {name} did not run: no model or engine was given"


def _why_incomplete(result: Result) -> list[str]:
    """The reasons that follow from the rest of `result`."""
    lost = [
        (each.file, gap.reason)
        for each in result.subjects
        for gap in each.gaps
        if gap.effect == "incomplete"
    ]
    crashes = [
        run.reason
        for run in result.checks
        if run.outcome == "crashed" and not any(reason in run.reason for _, reason in lost)
    ]
    return [*(f"{file}: {reason}" for file, reason in lost), *crashes, *_unmet_requirements(result)]


def reopened(result: Result) -> Result:
    """A concluded result less the reasons that `conclude` derives, so that its gate can change."""
    derived = set(_why_incomplete(result))
    return replace(result, incomplete=tuple(r for r in result.incomplete if r not in derived))


def _with_coverage(subject: Subject) -> Subject:
    if subject.coverage == "left-out":
        return subject
    crashed = any(run.outcome == "crashed" for run in subject.checks)
    partly = crashed or any(gap.effect != "none" for gap in subject.gaps)
    return replace(subject, coverage="partly-examined" if partly else "examined")


def conclude(result: Result) -> Result:
    """Derives the outcomes and the verdict. `result.checks` may list checks that never ran."""
    result = replace(
        result,
        findings=tuple(sorted(result.findings, key=rank)),
        subjects=tuple(map(_with_coverage, result.subjects)),
        checks=_overall_checks(result),
    )
    incomplete = tuple(dict.fromkeys([*result.incomplete, *_why_incomplete(result)]))
    gaps = (
        f"{each.file}: {gap.reason}"
        for each in result.subjects
        for gap in each.gaps
        if gap.effect == "shown"
    )
    failed = any(map(result.gates, result.findings))
    return replace(
        result,
        verdict="fail" if failed else "incomplete" if incomplete else "pass",
        incomplete=incomplete,
        gaps=tuple(dict.fromkeys(gaps)),
    )
