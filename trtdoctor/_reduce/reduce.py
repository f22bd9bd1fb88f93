"""Chooses the fault, and moves its reproducer into place once that has been run."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from trtdoctor._files.names import display_path
from trtdoctor._files.writing import deliver, refuse_inputs, staging
from trtdoctor._options.settings import Settings
from trtdoctor._records.errors import Skip, UsageError
from trtdoctor._records.model import Case
from trtdoctor._records.profiles import as_request
from trtdoctor._records.redaction import rewritten
from trtdoctor._records.result import Finding, Result, Subject
from trtdoctor._run.job import Job
from trtdoctor._run.registry import renderer
from trtdoctor._run.runner import Runner
from trtdoctor.evidence import Deployment, Model

from .script import SCRIPT, run_script, write_script
from .search import INPUTS, MODEL, Candidate, Fault, Kind, Search, checked

_REPORT = "report.html"
_KINDS: dict[str, Kind] = {
    "static-output-batch": "rows",
    "batch-mixing": "rows",
    "unsupported-op": "build",
    "missing-plugin": "build",
    "engine-build-failed": "build",
    "output-mismatch": "engine",
    "fp16-overflow": "engine",
}


class Reduction(NamedTuple):
    """`shown` is what the script printed."""

    finding: Finding
    nodes: int
    of_nodes: int
    shown: str
    has_real_weights: bool
    written: list[Path]


def _first_fault(result: Result) -> Finding:
    faults = [each for each in result.findings if each.severity != "info"]
    for each in faults:
        # An overflow that no engine confirmed has nothing to show.
        if each.check in _KINDS and (each.check != "fp16-overflow" or each.severity == "error"):
            return each
    if faults and faults[0].check in _KINDS:
        raise Skip("its overflow in FP16 is only simulated, and a reproducer needs an engine's run")
    if faults:
        raise Skip(
            f"no part of the model can show its fault, {faults[0].check}: {faults[0].message}"
        )
    unseen = [stage for stage in result.subjects[0].stages if stage.needed and not stage.ran]
    limit = f", though {unseen[0].stage} {unseen[0].status}: {unseen[0].detail}" if unseen else ""
    raise Skip(f"no fault was found{limit}")


def _fault(finding: Finding, subject: Subject, model: Model) -> Fault:
    kind, usual = _KINDS[finding.check], model._builds.corners[1]
    if kind == "engine":
        run = next(r for r in subject.engine_runs if any(each.wrong for each in r.outputs))
        has_reference = any(each.wrong and not each.against_alone for each in run.outputs)
        case = Case(run.inputs, usual.values)
        checks = ("output-mismatch", "fp16-overflow")
        return Fault(finding, "engine" if has_reference else "engine-rows", checks, case)
    # The rows of a larger batch differ more, and a batch that fails says most.
    runs = [run for run in subject.reference_runs if (run.batch or 0) > 1 and kind == "rows"]
    runs.sort(key=lambda run: (not run.error, abs((run.batch or 0) - 4)))
    return Fault(
        finding, kind, (finding.check,), usual._replace(shapes=runs[0].inputs) if runs else usual
    )


def _complete(found: Candidate, fault: Fault) -> str:
    """Adds the script and the report to the part, and returns what the script prints."""
    result = checked(found.folder / MODEL, found.settings, f"python {SCRIPT}")
    write_script(found, fault.kind, result.subjects[0].build_command)
    build = result.subjects[0].stages[1]
    shown = run_script(found, may_crash=fault.kind == "build" and not (build.ran or build.refused))
    prefix = display_path(found.folder / MODEL).removesuffix(MODEL)
    report = renderer("html")(rewritten(result, lambda text: text.replace(prefix, "")))
    (found.folder / _REPORT).write_bytes(report.encode("utf-8", "backslashreplace"))
    return shown


def _reading_settings(settings: Settings, subject: Subject, has_plan: bool) -> Settings:
    """Those that read the model as the check did, with the plan's profiles and no TensorRT."""
    if has_plan and subject.interface:
        settings = settings._replace(profiles=tuple(map(as_request, subject.interface.profiles)))
    return settings._replace(backend="none")


def reduce(job: Job, folder: Path, *, keep_weights: bool, force: bool) -> Reduction:
    """Raises `Skip` where there is nothing to write."""
    (path, plan), *more = [*job.inputs.deployments, (None, None)]
    if path is None or len(more) > 1 or job.inputs.others:
        raise UsageError("reduce takes one ONNX model, and after it an engine if there is one")
    for name in (MODEL, INPUTS, SCRIPT, _REPORT):
        refuse_inputs(folder / name, job.files)
    result = Runner(job).run()
    finding, subject = _first_fault(result), result.subjects[0]
    if plan and _KINDS[finding.check] == "engine" and not finding.locations[0].node:
        raise Skip(f"no node of the model is at fault. {finding.fix}")
    settings = job.settings(*filter(None, [path, plan]))._replace(
        select=(), ignore=(), require=(), baseline=None, check_files=(), fail_on="error"
    )
    reading = _reading_settings(settings, subject, plan is not None)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Deployment(path, None, reading, job.progress) as deployment,
    ):
        model = deployment.model
        assert model is not None
        fault = _fault(finding, subject, model)
        found = Search(model, fault, settings, Path(scratch), job.progress).run(keep_weights)
        if found is None:
            raise Skip(f"no part of the model shows {finding.check} on its own")
        if not (found.is_generated or keep_weights):
            raise Skip(
                "the fault shows only with the model's real weights and data. "
                "If you may share them, give --keep-weights"
            )
        shown = _complete(found, fault)
        places = [folder / file.name for file in sorted(found.folder.iterdir())]
        for place in places:
            refuse_inputs(place, map(Path, model.summary.data_files))
        with staging(folder / MODEL) as staged:
            copies = (shutil.copy(found.folder / p.name, staged.parent) for p in places)
            deliver(zip(map(Path, copies), places, strict=True), force)
        counts = len(found.part.nodes), len(model.nodes)
    return Reduction(finding, *counts, shown, not found.is_generated, places)
