"""The onnxruntime process's side of `Model`."""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trtdoctor._onnx.analyses.behind import hidden_faults
from trtdoctor._onnx.analyses.choose import Chooser
from trtdoctor._onnx.analyses.compare import compare_output, typical_size
from trtdoctor._onnx.analyses.overflow import trace_overflow
from trtdoctor._onnx.analyses.trial import Trial
from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.execute.runtime import RunError
from trtdoctor._onnx.execute.stepper import Stepper
from trtdoctor._onnx.file.model_file import InvalidModel, ModelFile
from trtdoctor._options.settings import Settings
from trtdoctor._records.errors import Skip
from trtdoctor._records.lazy import once
from trtdoctor._records.model import (
    BatchFault,
    Flaw,
    HiddenFaults,
    ModelInputs,
    Node,
    Overflow,
    RowStudy,
    Summary,
    Survey,
    Tolerance,
)
from trtdoctor._records.result import OutputRun, Profile, Run, Shape
from trtdoctor._records.shapes import CORNERS

from .file import graphs

_MEMORY_SHARE = 0.75
# A change in the last bit before one of these can change its result outright.
_DISCONTINUOUS = frozenset(
    {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Round", "Floor", "Ceil", "Sign",
     "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Cast", "Hardmax"}
)  # fmt: skip


def cap_memory() -> None:
    """Makes a huge allocation fail at once, where Linux would grant it and later kill a process."""
    if sys.platform == "linux":
        import resource

        cap = int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _MEMORY_SHARE)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))


class ReferenceService:
    def __init__(self, path: bytes, settings: Settings) -> None:
        cap_memory()
        self._path, self._settings = Path(os.fsdecode(path)), settings
        self._trials: dict[str, Trial] = {}

    @once
    def _model(self) -> ModelFile:
        return ModelFile(self._path)

    @once
    def _reference(self) -> Reference:
        return Reference(self._model, self._settings.timeout)

    def _trial(self, profiles: Sequence[Profile]) -> Trial:
        if repr(profiles) not in self._trials:
            self._trials[repr(profiles)] = Chooser(
                self._reference, self._settings, profiles
            ).choose()
        return self._trials[repr(profiles)]

    def summary(self) -> Summary | Flaw:
        try:
            return self._model.summary
        except InvalidModel as invalid:
            return invalid.flaw

    def nodes(self) -> tuple[Node, ...]:
        return tuple(map(self._model.describe, self._model.nodes.values()))

    def tensor_shapes(self, profiles: Sequence[Profile]) -> dict[str, dict[int, Shape]]:
        trial = self._trial(profiles)
        found: dict[str, dict[int, Shape]] = {}
        # One lane at a time, as the batch sizes of a large profile would not fit side by side.
        for batch in sorted({*trial.batches, trial.working}):
            stepper = Stepper(self._reference, [trial.feeds(trial.inputs.at(batch))])
            collections.deque(stepper, maxlen=0)
            for value in stepper.values:
                if (shape := value.shapes[0]) is not None:
                    found.setdefault(value.name, {}).setdefault(batch, shape)
        return found

    def inputs(self, profiles: Sequence[Profile]) -> ModelInputs | Flaw:
        try:
            return self._trial(profiles).inputs
        except InvalidModel as invalid:
            return invalid.flaw

    def survey(self, profiles: Sequence[Profile]) -> Survey:
        trial = self._trial(profiles)
        cases = [(trial.inputs.at(batch), "") for batch in sorted({*trial.batches, trial.working})]
        for profile in profiles:
            for position, corner in enumerate(CORNERS):
                shapes = trial.inputs.shapes | {
                    name: each[position] for name, each in profile.items()
                }
                if all(shapes != known for known, _ in cases):
                    cases.append((shapes, corner))
        runs = []
        for shapes, corner in cases:
            outcome, batch = trial.outcome(shapes), trial.inputs.batch_of(shapes)
            if isinstance(outcome, RunError):
                node = self._model.nodes.get(outcome.node or "")
                where = f"{self._model.describe(node).name}: " if node else ""
                runs.append(Run(batch, shapes, error=f"{where}{outcome}", corner=corner))
            else:
                outputs = tuple(OutputRun(name, outcome[name]) for name in self._reference.outputs)
                runs.append(Run(batch, shapes, outputs, corner=corner))
        foreign = tuple(map(self._model.describe, self._reference.foreign.values()))
        ragged = graphs.data_sized(self._model.graph, [t.name for t in trial.inputs.tensors])
        sized_by_data = tuple(filter(ragged.__contains__, self._reference.outputs))
        return Survey(
            tuple(runs),
            foreign,
            tuple(self._reference.not_run),
            sized_by_data,
            ran_a_node=self._reference.runs_a_node,
        )

    def batch_faults(self, profiles: Sequence[Profile]) -> tuple[BatchFault, ...]:
        trial = self._trial(profiles)
        if len({*trial.batches, trial.working}) < 2:
            raise Skip(f"only batch {trial.working} was asked for: name a second in --batch-sizes")
        if trial.failing and not trial.samples_are_valid:
            raise Skip("some generated samples do not run alone: give real data with --inputs")
        if not trial.batch_faults:
            self._require_a_node()
        return trial.batch_faults

    def _require_a_node(self) -> None:
        if not self._reference.runs_a_node:
            raise Skip("onnxruntime could run none of its nodes")

    def row_study(self, profiles: Sequence[Profile]) -> RowStudy:
        return self._trial(profiles).row_study

    def hidden_faults(self, profiles: Sequence[Profile]) -> HiddenFaults:
        return hidden_faults(self._trial(profiles))

    def overflows(self, profiles: Sequence[Profile]) -> tuple[Overflow, ...]:
        trial = self._trial(profiles)
        self._require_a_node()
        # Two rows, where the model takes them, so that a mask has some padding.
        batch = 2 if trial.inputs.batched and trial.runs_at(2) else trial.working
        simulate = self._model.summary.precision != "fp16"
        shapes = trial.inputs.at(batch)
        found = trace_overflow(self._reference, trial.feeds(shapes), simulate)
        # Real inputs are either standardised or scaled to (0, 1), and a sum tells the two apart.
        if (
            not found
            and trial.style == "varied"
            and not trial.sampler.given
            and any("float" in t.dtype for t in trial.inputs.tensors)
        ):
            feeds = trial.sampler.feeds(trial.inputs.tensors, shapes, "plain")
            found = trace_overflow(self._reference, feeds, simulate)
        return tuple(found)

    def feeds(self, profiles: Sequence[Profile], shapes: dict[str, Shape]) -> bytes:
        """Opaque to the parent, which then never has to import numpy."""
        return pickle.dumps(self._trial(profiles).feeds(shapes))

    def small_integer_inputs(self, profiles: Sequence[Profile]) -> dict[str, Shape]:
        """The values of inputs that TensorRT may treat as shapes, which its profiles must hold."""
        trial = self._trial(profiles)
        feeds = trial.feeds(trial.inputs.at(trial.working))
        return {
            name: tuple(data.ravel().tolist())
            for name, data in feeds.items()
            if data.dtype.kind == "i" and data.ndim <= 1 and data.size <= 64
        }

    def _fed_by(self, is_source: Any) -> set[str]:
        nodes = self._reference.nodes
        sources = (o for n in nodes if any(map(is_source, graphs.with_inner(n))) for o in n.output)
        return graphs.downstream(nodes, sources, values_only=True)

    def compare(
        self,
        profiles: Sequence[Profile],
        shapes: dict[str, Shape],
        produced: bytes,
        tolerance: Tolerance,
    ) -> tuple[OutputRun, ...]:
        trial, actual = self._trial(profiles), pickle.loads(produced)
        try:
            expected = trial.run(shapes)
        except RunError:
            expected = {}
        batch, random = trial.inputs.batch_of(shapes), self._fed_by(graphs.is_random)
        usual = max(
            b
            for b in (*trial.batches, trial.working)
            if b == trial.working or (b <= 4 and trial.runs_at(b))
        )
        typical = trial.run(trial.inputs.at(usual))

        def against_reference(name: str, data: Any) -> OutputRun:
            axis = trial.growth(name).axis if trial.growth(name).follows else -1
            floor = typical_size(typical[name])
            return compare_output(name, data, expected[name], batch, axis, tolerance, floor)

        results = []
        for name, data in actual.items():
            if name in random or not isinstance(expected.get(name), np.ndarray):
                results.append(OutputRun(name, data.shape))
                continue
            result = against_reference(name, data)
            if result.wrong and name in self._fed_by(self._is_discontinuous):
                nudged = [
                    against_reference(name, each[name])
                    for each in self._nudged(trial, shapes, tolerance)
                ]
                result = result._replace(unstable=_explained_by(result, nudged))
            results.append(result)
        return tuple(results)

    @staticmethod
    def _is_discontinuous(node: Any) -> bool:
        if node.op_type == "Cast":
            return "int" in graphs.dtype_name(graphs.attribute(node, "to", 0))
        return node.op_type in _DISCONTINUOUS

    def _nudged(
        self, trial: Trial, shapes: dict[str, Shape], tolerance: Tolerance
    ) -> list[dict[str, Any]]:
        """The reference's outputs with noise in its inputs, as large as the engine's rounding."""
        random, results = np.random.default_rng(self._settings.seed), []
        for _ in range(6):
            feeds = trial.feeds(shapes)
            for data in feeds.values():
                if data.dtype.kind == "f":
                    data *= 1 + tolerance.rtol / 4 * random.standard_normal(data.shape, np.float32)
            with contextlib.suppress(RunError):
                results.append(self._reference.run(feeds))
        return results


def _explained_by(result: OutputRun, nudged: Sequence[OutputRun]) -> bool:
    """Whether near ties account for a difference: noise alone moves the same rows about as far."""
    if result.wrong_shape:
        return any(each.wrong_shape for each in nudged)
    return all(
        not row.non_finite
        and any(each.rows and each.rows[row.row].excess * 3 >= row.excess for each in nudged)
        for row in result.wrong_rows
    )
