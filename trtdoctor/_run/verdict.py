"""From findings and outcomes to a verdict."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from trtdoctor._records.result import CheckRun, Outcome, Result, rank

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
        findings=tuple(sorted(findings, key=rank)),
        checks=checks,
        incomplete=incomplete,
    )
