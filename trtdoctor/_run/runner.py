"""One run: inputs to evidence, evidence to checks, findings to a result."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trtdoctor._files.names import display_path, sha256
from trtdoctor._inputs.gathering import Gathered, InputFile
from trtdoctor._inputs.readers import Kind
from trtdoctor._options.settings import Settings
from trtdoctor._process.worker import IdleChildren
from trtdoctor._records.debugging import describe_crash
from trtdoctor._records.errors import Interrupted, Skip
from trtdoctor._records.release import Release
from trtdoctor._records.result import CheckRun, Finding, Interface, Result, Subject
from trtdoctor.evidence._machine import Machine

from .check import Check
from .examination import Examination
from .registry import load_checks
from .verdict import conclude

if TYPE_CHECKING:
    from trtdoctor.evidence import Engine

_EVIDENCE_NAMES = {
    "model": "a model", "engine": "an engine", "deployment": "a model", "program": "source code",
    "log": "a log", "machine": "`trtdoctor env`",
}  # fmt: skip


class Job(NamedTuple):
    """`settings_for` gives the settings of a file, which a configuration may refine."""

    inputs: Gathered
    settings: Settings
    settings_for: Callable[[Path], Settings]
    command: str
    progress: Callable[[str], None] = lambda _: None
    configured_checks: Sequence[str] = ()


class Runner:
    def __init__(self, job: Job, *, machine_only: bool = False) -> None:
        self._job, self._machine_only = job, machine_only
        self._registry = load_checks(job.settings.check_files)
        # With a plugin that failed to load, its ids are unknown through no fault of the user's.
        if not self._registry.failures:
            for check_id in (*job.configured_checks, *job.settings.select, *job.settings.ignore):
                self._registry.get(check_id)
        self._machine = Machine(job.settings.target, thorough=machine_only)
        self._subjects: list[Subject] = []
        self._findings: list[Finding] = []
        self._interfaces: list[Interface] = []
        self._releases: list[Release] = []

    def _examination(self, settings: Settings) -> Examination:
        return Examination(list(self._registry.checks.values()), settings)

    def _record(self, examination: Examination, subject: Subject) -> None:
        subject, findings = examination.finish(subject)
        self._subjects.append(subject)
        self._findings += findings

    def _deployment(self, model: Path | None, plan: Path | None, idle: IdleChildren) -> None:
        from trtdoctor.evidence._deployment import Deployment

        settings = self._job.settings_for(model or plan or Path())
        examination = self._examination(settings)
        with Deployment(model, plan, settings, self._job.progress, idle) as deployment:
            if not settings.select:
                deployment._start_build()
            if deployment.model:
                examination.show("model", deployment.model)
            if plan:
                self._load_messages(examination, deployment.engine)
            examination.show("engine", deployment.engine)
            examination.show("deployment", deployment)
            subject = deployment._describe()
            self._interfaces += [subject.interface] if subject.interface else []
            self._releases += [deployment.target] if deployment.target else []
        self._record(examination, subject)

    def _load_messages(self, examination: Examination, engine: Engine) -> None:
        """What TensorRT logs while it loads a plan is read like any other log."""
        from trtdoctor._logs.reading import read_lines
        from trtdoctor.evidence._log import Log

        with contextlib.suppress(Skip, Interrupted, RuntimeError):
            reading = read_lines(engine.file, engine.load.log, examination.signatures.patterns)
            examination.show_messages(Log(reading, engine.backend.release, None))

    @property
    def _interface(self) -> Interface | None:
        """The one model that the code can be held against, or the first if all are alike."""
        kinds = {bool(interface.dynamic_inputs) for interface in self._interfaces}
        if len(kinds) != 1:
            return None
        return (
            self._interfaces[0]
            if len(set(map(repr, self._interfaces))) == 1 or kinds == {False}
            else None
        )

    def _target(self, settings: Settings) -> Release | None:
        return settings.target or next(iter(self._releases), None) or self._machine.installed

    def _sources(self, files: Sequence[InputFile]) -> None:
        from trtdoctor._source.analysis import analyse, read_source
        from trtdoctor.evidence._program import Program

        unrelated = 0
        for path, reader in files:
            settings = self._job.settings_for(path)
            examination = self._examination(settings)
            subject = Subject(display_path(path), "source")
            try:
                held_against = (self._interface, self._target(settings))
                analysis = analyse(subject.file, read_source(path), reader.language, *held_against)
            except Exception as error:
                # One file that the reader cannot cope with must not stop the others.
                reason = (
                    str(error)
                    if isinstance(error, Skip)
                    else f"reading {subject.file} crashed: {describe_crash(error)}"
                )
                examination.give_up(
                    "program", "skipped" if isinstance(error, Skip) else "crashed", reason
                )
                self._record(examination, replace(subject, assumptions=(f"skipped: {reason}",)))
                continue
            if analysis is None:
                unrelated += 1
                continue
            program = Program(analysis, *held_against)
            examination.show("program", program)
            examination.findings = program._unsilenced(examination.findings)
            self._record(
                examination,
                replace(subject, hashes={subject.file: sha256(path)}, assumptions=program.notes),
            )
        if unrelated:
            name = (
                display_path(files[0].path)
                if len(files) == 1
                else f"{unrelated} source file{'s' * (unrelated > 1)}"
            )
            self._subjects.append(Subject(name, "other source", assumptions=("no TensorRT calls",)))

    def _logs(self, files: Sequence[InputFile]) -> None:
        for file in files:
            self._log(file.path)

    def _log(self, path: Path) -> None:
        from trtdoctor._logs.reading import read_log
        from trtdoctor.evidence._log import Log

        settings = self._job.settings_for(path)
        examination = self._examination(settings)
        log = Log(read_log(path, examination.signatures.patterns), settings.target, self._interface)
        for program in log.programs:
            examination.show("program", program)
        examination.passed_signatures()
        examination.show_messages(log)
        examination.show("log", log)
        self._record(examination, log._describe())

    def _never_ran(self, check: Check) -> CheckRun:
        settings = self._job.settings
        if check.id in settings.ignore or (settings.select and check.id not in settings.select):
            return CheckRun(check.id, "skipped", "switched off by select or ignore")
        kinds = [*check._handlers, *(["log"] if check._signatures else [])]
        needs = " or ".join(dict.fromkeys(_EVIDENCE_NAMES[kind] for kind in kinds))
        return CheckRun(check.id, "skipped", f"needs {needs}")

    def run(self) -> Result:
        job, settings = self._job, self._job.settings
        baseline = None
        if settings.baseline:
            from .stored import load_result

            baseline = load_result(settings.baseline)
        machine_checks = self._examination(settings)
        surveying = threading.Thread(target=lambda: self._machine.environment, daemon=True)
        surveying.start()
        with contextlib.closing(IdleChildren()) as idle:
            for model, plan in job.inputs.deployments:
                if len(job.inputs.deployments) > 1:
                    job.progress(f"checking {display_path(model or plan or Path())}")
                self._deployment(model, plan, idle)
        # After the models, which code and logs are held against.
        for kind, examine in ((Kind.SOURCE, self._sources), (Kind.LOG, self._logs)):
            if files := [file for file in job.inputs.others if file.reader.kind is kind]:
                examine(files)
        surveying.join()
        # A log or a source file may be from any machine, so only a model brings this one in.
        if self._machine_only or job.inputs.deployments:
            machine_checks.show("machine", self._machine)
            self._record(machine_checks, Subject("this machine", "machine"))

        checks = self._registry.checks
        result = Result(
            "pass",
            findings=tuple(self._findings),
            checks=() if self._machine_only else tuple(map(self._never_ran, checks.values())),
            subjects=tuple(self._subjects),
            environments=(self._machine.environment,),
            explanations={
                f.check: checks[f.check].explanation for f in self._findings if f.check in checks
            },
            incomplete=self._registry.failures,
            commands=(job.command,),
            seed=settings.seed,
            fail_on=settings.fail_on,
            require=settings.require,
        )
        return conclude(result, baseline)
