"""Gives one subject's evidence to the checks, and records what each did with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from trtdoctor._records.errors import Interrupted, Skip, UsageError
from trtdoctor._records.result import CheckRun, Finding, Outcome, Subject

from .baseline import fingerprinted
from .check import Check
from .symptoms import confirmed, fold_symptoms
from .verdict import combine_runs

if TYPE_CHECKING:
    from trtdoctor._logs.log import Log


class Examination:
    """Ignored checks still run, so that ignoring a cause silences its symptoms too."""

    def __init__(self, checks: Sequence[Check], ignored: Sequence[str]) -> None:
        self.checks, self._ignored = checks, ignored
        self.findings: list[Finding] = []
        self._runs: list[CheckRun] = []

    def _call(self, check: Check, produce: Callable[[], Iterable[Finding | None] | None]) -> bool:
        """Returns whether anything was found."""
        before = len(self.findings)
        try:
            for finding in filter(None, produce() or ()):
                if not isinstance(finding, Finding):
                    raise TypeError(f"it produced a {type(finding).__name__}, not a Finding")
                self.findings.append(finding)
            self._runs.append(CheckRun(check.id, "passed"))
        except Skip as reason:
            self._runs.append(CheckRun(check.id, "skipped", str(reason)))
        except Interrupted as error:
            self._runs.append(CheckRun(check.id, "crashed", str(error)))
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            crash = f"check {check.id} crashed: {type(error).__name__}: {error}"
            self._runs.append(CheckRun(check.id, "crashed", crash))
        return len(self.findings) > before

    def show(self, kind: str, evidence: object) -> None:
        for check in self.checks:
            for handler in check._handlers.get(kind, ()):
                self._call(check, functools.partial(handler, evidence))

    def give_up(self, kind: str, outcome: Outcome, reason: str) -> None:
        self._runs += [CheckRun(c.id, outcome, reason) for c in self.checks if kind in c._handlers]

    def show_messages(self, log: Log) -> None:
        """Offers each message to the signatures that match it."""
        start = len(self.findings)
        for entry in log._entries:
            for fallback in (False, True):
                for (check, signature), message in log._matches(entry, fallback):
                    if self._call(check, lambda: [signature.explain(message)]):  # noqa: B023
                        entry.explained = True
                if entry.explained:
                    break
        logged = log._collapse(self.findings[start:])
        self.findings = (
            confirmed(self.findings[:start], logged)
            if log.programs
            else self.findings[:start] + logged
        )

    def passed_signatures(self) -> None:
        self._runs += [CheckRun(check.id, "passed") for check in self.checks if check._signatures]

    def finish(self, subject: Subject) -> tuple[Subject, list[Finding]]:
        failed = [
            CheckRun(each.check, "failed") for each in self.findings if each.severity != "info"
        ]
        runs = [run for run in combine_runs(self._runs + failed) if run.check not in self._ignored]
        findings = [
            each for each in fold_symptoms(self.findings) if each.check not in self._ignored
        ]
        return replace(subject, checks=tuple(runs)), fingerprinted(findings, subject.file)
