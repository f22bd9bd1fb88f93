"""The onnxruntime process's side of `trtdoctor fix`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import onnx

from trtdoctor._onnx.analyses.trial import Trial
from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.file import graphs
from trtdoctor._onnx.file.model_file import InvalidModel
from trtdoctor._onnx.file.saving import save
from trtdoctor._onnx.service import ReferenceService
from trtdoctor._records.errors import Skip, UsageError
from trtdoctor._records.result import Profile, Tensor
from trtdoctor._repair.fix import Repair

from . import declarations
from .edits import Edit, apply_edits
from .proof import prove, refuse_mixing
from .search import Question, Search, Stuck

_MOST_ATTEMPTS = 12


def _copy(proto: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(proto.SerializeToString())


def _lead(trial: Trial) -> Tensor:
    return next(tensor for tensor in trial.inputs.tensors if tensor.batch_axis is not None)


def _symbol(trial: Trial) -> str:
    named = (
        t.shape[t.batch_axis] for t in trial.inputs.tensors if t.shape and t.batch_axis is not None
    )
    return next((symbol for symbol in named if isinstance(symbol, str) and symbol != "?"), "batch")


def _traced_batch(trial: Trial) -> int:
    """The batch size at which the model gives the shapes that its author saw."""
    frozen = [
        next(iter(shapes.values()))[0]
        for shapes in trial.output_shapes.values()
        if len(shapes) > 1
        and all(shapes.values())
        and len({shape[0] for shape in shapes.values()}) == 1
    ]
    squeezed = any(fault.kind == "squeezed" for fault in trial.batch_faults)
    sizes = [
        batch
        for batch in dict.fromkeys([*frozen, trial.working, *trial.batches])
        if 0 < batch <= 256 and (batch > 1 or not squeezed)
    ]
    working = list(filter(trial.runs_at, sizes)) or [trial.working]

    def as_declared(batch: int) -> bool:
        outputs = trial.run(trial.inputs.at(batch))
        return all(
            isinstance(declared, str) or declared == size
            for tensor in trial.reference.model.interface.outputs
            for declared, size in zip(
                tensor.shape or (), getattr(outputs[tensor.name], "shape", ()), strict=False
            )
        )

    return next(filter(as_declared, working), working[0])


class RepairService(ReferenceService):
    def _on(
        self,
        proto: onnx.ModelProto,
        like: Trial,
        tensors: tuple[Tensor, ...],
        batches: Sequence[int],
        traced: int,
    ) -> Trial:
        reference = Reference(self._model.edited(proto), self._settings.timeout)
        return Trial(
            reference,
            like.sampler,
            like.inputs._replace(tensors=tensors),
            like.style,
            batches,
            traced,
        )

    def _opened(self, trial: Trial, notes: list[str]) -> Trial:
        """The same model, with the fixed batch of its inputs declared dynamic."""
        size, axes = declarations.static_batch_axes(
            self._model, trial.inputs.tensors, self._settings.batch_axis or 0
        )
        if trial.inputs.batched:
            static = {fault.tensor for fault in trial.batch_faults if fault.kind == "static-input"}
            axes = {name: axis for name, axis in axes.items() if name in static}
        if not axes:
            return trial
        proto = _copy(self._model.proto)
        notes += declarations.open_inputs(proto, axes, _symbol(trial))
        opened = self._model.edited(proto).interface.inputs
        tensors = tuple(
            new._replace(batch_axis=axes.get(old.name, old.batch_axis))
            for old, new in zip(trial.inputs.tensors, opened, strict=True)
        )
        return self._on(proto, trial, tensors, [size], size)

    def _attempts(
        self, trial: Trial, traced: int, batches: Sequence[int], probe: int
    ) -> tuple[Trial, list[Edit]]:
        """Tries the likeliest reading of each Reshape first, and then others, latest first."""
        model, failures = trial.reference.model, list[Stuck]()
        pending: list[dict[Question, int]] = [{}]
        while pending and len(failures) < _MOST_ATTEMPTS:
            answers = pending.pop(0)
            search = Search(trial, traced, probe, answers)
            try:
                edits, proto = search.run(), _copy(model.proto)
                apply_edits(proto, model.summary.opset, edits, _lead(trial))
                repaired = self._on(proto, trial, trial.inputs.tensors, batches, traced)
                prove(trial, repaired, traced)
                return repaired, edits
            except Stuck as failure:
                failures.append(failure)
            fresh = [
                (q, n)
                for q, count in reversed(search.questions.items())
                if q not in answers
                for n in range(1, count)
            ]
            pending += [answers | {question: choice} for question, choice in fresh]
        raise failures[0]

    def _repair(self, profiles: Sequence[Profile], dynamic_batch: bool, path: Path) -> Repair:
        trial, notes = self._trial(profiles), list[str]()
        if foreign := next(iter(self._reference.foreign.values()), None):
            raise Stuck(
                self._model.describe(foreign),
                "cannot be run by onnxruntime, so no repair could be proved",
            )
        trial = self._opened(trial, notes) if dynamic_batch else trial
        if not trial.inputs.batched:
            raise Stuck(
                None,
                "no input has a dynamic batch axis"
                + "; give --dynamic-batch to make one" * (not dynamic_batch),
            )
        if not notes and any(fault.kind == "static-input" for fault in trial.batch_faults):
            raise Stuck(None, "an input has a fixed batch; give --dynamic-batch to make it dynamic")
        traced = trial.working if notes else _traced_batch(trial)
        probe, unseen = [size for size in (3, 5, 7) if size != traced][:2]
        batches = sorted({1, 2, probe, unseen})
        if not notes and trial.runs_at(1) and trial.runs_at(2):
            with contextlib.suppress(Skip):
                refuse_mixing(trial)
        repaired, edits = (
            self._attempts(trial, traced, batches, probe)
            if notes or trial.batch_faults
            else (trial, [])
        )
        notes += [
            f"{self._model.describe(self._model.nodes[edit.node]).name}: {edit}" for edit in edits
        ]
        proto = _copy(repaired.reference.model.proto)
        notes += declarations.declare_outputs(proto, repaired.output_shapes, _symbol(trial))
        if notes:
            # They were recorded at the traced batch, and a simplifier would bake them in again.
            graphs.forget_inner_shapes(proto.graph)
            if repaired is trial:
                prove(
                    trial,
                    self._on(_copy(proto), trial, trial.inputs.tensors, batches, traced),
                    traced,
                )
            save(proto, self._model, path)
        return Repair(tuple(notes), traced=traced, batches=tuple(batches))

    def repair(self, profiles: Sequence[Profile], dynamic_batch: bool, path: bytes) -> Repair:
        """Writes the repaired model to `path`, if a repair is needed and can be proved."""
        try:
            return self._repair(profiles, dynamic_batch, Path(os.fsdecode(path)))
        except Stuck as failure:
            return Repair(
                refusal=failure.node.location("", str(failure)).note
                if failure.node
                else str(failure),
                node=failure.node,
            )
        except InvalidModel as invalid:
            return Repair(refusal=str(invalid))
        except Skip as reason:
            return Repair(refusal=f"no repair could be proved: {reason}")
        except OSError as error:
            raise UsageError(f"cannot write the repaired model: {error.strerror}") from None
