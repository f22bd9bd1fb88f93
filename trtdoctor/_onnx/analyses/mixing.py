"""Finds the first node at which a row comes to depend on its batch mates.

One lane runs a batch, and the others run its samples alone. After each node that agrees, the
lanes that ran alone are given the batch's own values. Rounding then never accumulates, ties break
alike and random draws are shared, so whatever still differs at an output is real.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.execute.stepper import Live, Step, Stepper, Traced
from trtdoctor._onnx.file import graphs
from trtdoctor._records.model import Culprit, Mixing
from trtdoctor._records.result import Tensor

from .drawing import draw
from .rows import arrangements, best_match, is_padded

ROUNDING = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-9}

# Their results hold the number of each row, so they differ from a sample alone by design.
_LISTS_POSITIONS = ("NonZero", "NonMaxSuppression")
_ACTIONS = {
    "normalises across the rows of the batch": (
        "Softmax",
        "LogSoftmax",
        "LpNormalization",
        "BatchNormalization",
        "LayerNormalization",
        "MeanVarianceNormalization",
        "InstanceNormalization",
    ),
    "deals the elements of different samples into one row": ("Reshape", "Flatten"),
    "multiplies different samples with each other": ("MatMul", "Gemm", "Einsum", "Attention"),
    "runs along the batch as if it were time": ("LSTM", "GRU", "RNN", "CumSum", "Scan"),
    "picks values by their position in the batch": (
        "Gather",
        "GatherND",
        "GatherElements",
        "Slice",
        "Split",
        "TopK",
        "Concat",
        "Tile",
    ),
}


def _action(op: str) -> str:
    if op.startswith(("Reduce", "Arg")):
        return "reduces over the batch axis"
    known = (action for action, operators in _ACTIONS.items() if op in operators)
    return next(known, "gives a row a value that depends on the rest of the batch")


class _Tracker:
    def __init__(self, stepper: Stepper, tensors: Sequence[Tensor], batch: int) -> None:
        self.batch = batch
        self.data = {stepper.inputs[t.name].value for t in tensors if t.batch_axis is not None}
        self.ragged: set[Traced] = set()
        self.positions: set[Traced] = set()
        self.roots: dict[Traced, Traced] = {}
        self.gaps: dict[Traced, list[float]] = {}
        self.quantised = False

    def visit(self, step: Step) -> None:
        node, inputs = step.node, [each.value if each else None for each in step.inputs]
        sizing = graphs.sizing_inputs(node)
        ragged = any(
            v in self.ragged or (i in sizing and v in self.data) for i, v in enumerate(inputs)
        )
        is_data = ragged or (
            node.op_type not in graphs.SHAPE_ONLY and not self.data.isdisjoint(inputs)
        )
        spoiled = [
            v
            for i, v in enumerate(inputs)
            if v and v in self.roots and (i not in sizing or node.op_type.startswith("Non"))
        ]
        # Indices into a flattened batch differ by design; the damage travels in the values.
        spoiled = [value for value in spoiled if value.floating] or spoiled
        inherited = min(
            (self.roots[v] for v in spoiled),
            key=lambda v: (v not in self.data, v.order),
            default=None,
        )
        shared = graphs.is_random(node) or node.op_type == "DynamicQuantizeLinear"
        self.quantised |= node.op_type == "DynamicQuantizeLinear"
        for output in step.outputs:
            if is_data:
                self.data.add(output.value)
            if ragged:
                self.ragged.add(output.value)
            if output.value.constant or (node.op_type in graphs.SHAPE_ONLY and not shared):
                continue
            of_positions = not output.value.floating and not self.positions.isdisjoint(inputs)
            if inherited is None and (node.op_type in _LISTS_POSITIONS or of_positions):
                self.positions.add(output.value)
                continue
            agrees = self._compare(output, force=shared and inherited is None)
            if agrees is False or (agrees is None and inherited):
                self.roots[output.value] = inherited or output.value

    def _compare(self, output: Live, force: bool) -> bool | None:
        """Whether the rows equal the samples alone. None where that cannot be told."""
        value, (batched, *alone) = output
        if not all(isinstance(array, np.ndarray) for array in output.arrays):
            return None
        if force:
            parts = next(arrangements(batched, alone, self.batch), alone)
            output.arrays[1:] = [part.copy() for part in parts]
            return True
        if value not in self.data and (not value.floating or batched.shape == alone[0].shape):
            return None
        rounding = ROUNDING.get(batched.dtype.name, 0)
        match = best_match(batched, alone, self.batch, rounding)
        padded = is_padded(batched, alone, self.batch)
        if match and max(match[1]) <= rounding and (value in self.ragged or not padded):
            output.arrays[1:] = [part.copy() for part in match[0]]
            return True
        if value in self.ragged and (padded or match is None or batched.shape[:1] != (self.batch,)):
            return None
        if any(each.ndim != batched.ndim for each in alone):
            return None
        self.gaps[value] = match[1] if match else [1.0]
        return False


def trace_mixing(
    reference: Reference,
    tensors: Sequence[Tensor],
    batch: int,
    feeds: Sequence[Mapping[str, Any]],
    outputs: Collection[str],
) -> tuple[list[Mixing], bool]:
    """The faults behind `outputs`, and whether dynamic quantisation was met.

    `feeds` are a batch and then its first samples, one by one.
    """
    stepper = Stepper(reference, feeds)
    tracker = _Tracker(stepper, tensors, batch)
    for step in stepper:
        tracker.visit(step)
    spoiled: dict[Traced, list[str]] = {}
    for name in outputs:
        if root := tracker.roots.get(stepper.outputs[name].value):
            spoiled.setdefault(root, []).append(name)
    faults = []
    for root, names in spoiled.items():
        assert root.node is not None
        drawing = draw(reference.model, stepper, root.node, {1: "batch 1", 0: f"batch {batch}"})
        culprit = Culprit(reference.model.describe(root.node), _action(root.node.op_type), drawing)
        gaps = tracker.gaps.get(stepper.outputs[names[0]].value, [1.0])
        faults.append(Mixing(culprit, tuple(names), batch, int(np.argmax(gaps)), max(gaps)))
    return faults, tracker.quantised
