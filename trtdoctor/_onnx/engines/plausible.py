"""The answers that a correct engine may give, in its precision.

One lane is exact. One rounds as the engine does but makes the exact lane's choices, which shows how
far each score can be off. The others move the scores by that much, each in its own way, wherever a
node ranks or compares them, so that every near tie is followed through to what it selects.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from trtdoctor._onnx.analyses.census import peak
from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.execute.stepper import Step
from trtdoctor._onnx.execute.widened import WideStepper
from trtdoctor._onnx.file import graphs
from trtdoctor._records.model import Tolerance

from .rounding import Rounding
from .selections import Selection

_EXACT, _ROUNDED, *_VARIANTS, _HELD_OUT = range(7)
# One imitation shows the size of the engine's error, not its value.
_MARGIN = 4
_RANKS = frozenset({"TopK", "ArgMax", "ArgMin", "Hardmax"})
_COMPARES = frozenset(
    {"Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Floor", "Ceil", "Sign"}
)
_LISTS = frozenset({"NonZero", "Compress", "Unique"})

Outputs = dict[str, Any]


def _compares(node: NodeProto) -> bool:
    if node.op_type == "Cast":
        return "int" in graphs.dtype_name(graphs.attribute(node, "to", 0))
    return node.op_type in _COMPARES


def selects(node: NodeProto) -> bool:
    """Whether a change in the last bit before it can change its result outright."""
    return node.op_type in _RANKS or _compares(node) or graphs.is_nms(node)


class Plausible(NamedTuple):
    """`held_out` is one more variant, at random: if the others do not cover it, they are too few.

    `selections` has the outputs that lie behind a choice.
    """

    exact: Outputs
    rounded: Outputs
    variants: list[Outputs]
    held_out: Outputs
    selections: dict[str, Selection]


def _error(step: Step, position: int) -> Any:
    """What rounding did to a float input, or None if that input is none."""
    live = step.inputs[position] if position < len(step.inputs) else None
    if live is None or not live.value.floating or live.value.constant:
        return None
    exact, rounded = live.arrays[_EXACT], live.arrays[_ROUNDED]
    if exact is None or rounded is None or exact.shape != rounded.shape:
        return None
    return np.nan_to_num(np.where(np.abs(exact) < 1e8, rounded - exact, 0), posinf=0, neginf=0)


def _lanes(step: Step, position: int) -> dict[int, Any]:
    live = step.inputs[position]
    assert live is not None
    lanes = (*_VARIANTS, _HELD_OUT)
    return {lane: live.arrays[lane] for lane in lanes if live.arrays[lane] is not None}


class _Walk:
    def __init__(self, reference: Reference, feeds: Mapping[str, Any], rtol: float) -> None:
        self.stepper, self._rtol = WideStepper(reference, feeds, _HELD_OUT + 1), rtol
        self._random = np.random.default_rng(0)

    def _slack(self, error: Any, scores: Any) -> float:
        """How far any one score may be off. Even in FP32, the last bits differ."""
        size = peak(scores[np.abs(scores) < 1e8])
        return min(_MARGIN * peak(error), self._rtol * size) + 1e-6 * size + 1e-30

    def _noise(self, scores: Any) -> Any:
        return self._random.uniform(-1, 1, scores.shape).astype(scores.dtype)

    def _keep_exact_choice(self, step: Step, position: int) -> None:
        arrays = step.outputs[position].arrays
        arrays[_ROUNDED] = arrays[_EXACT]

    def rank(self, step: Step) -> Selection | None:
        node, error, source = step.node, _error(step, 0), step.inputs[0]
        chosen = step.outputs[-1].arrays[_EXACT]
        if error is None or source is None or chosen is None or not error.size:
            return None
        is_top = node.op_type == "TopK"
        axis = graphs.attribute(node, "axis", 0 if node.op_type.startswith("Arg") else -1)
        count = chosen.shape[axis] if is_top else 1
        sign = 1 if graphs.attribute(node, "largest", node.op_type != "ArgMin") else -1
        slack = self._slack(error, source.arrays[_EXACT])
        for lane, scores in _lanes(step, 0).items():
            moved = scores + slack * self._noise(scores)
            if lane != _HELD_OUT:
                # Those chosen so far step back, so that each runner-up has its turn.
                moved = scores.copy()
                for _ in range(_VARIANTS.index(lane) + 1):
                    best = np.argsort(-sign * moved, axis, kind="stable").take(range(count), axis)
                    lowered = np.take_along_axis(scores, best, axis) - sign * 2 * slack
                    np.put_along_axis(moved, best, lowered, axis)
            self.stepper.redo(step, lane, {0: moved})
        self._keep_exact_choice(step, -1)
        if not is_top:
            return Selection()
        for lane, picked in enumerate(step.outputs[1].arrays):
            if picked is not None:
                step.outputs[0].arrays[lane] = np.take_along_axis(source.arrays[lane], picked, axis)
        ranked = np.sort(np.moveaxis(-sign * source.arrays[_EXACT], axis, -1))
        reach = max(
            int((np.searchsorted(row, row[:count] + 2 * slack, "right") - np.arange(count)).max())
            for row in ranked.reshape(-1, ranked.shape[-1])
        )
        return Selection((count,), reach - 1 if graphs.attribute(node, "sorted", 1) else math.inf)

    def compare(self, step: Step) -> Selection | None:
        errors = {position: _error(step, position) for position in (0, 1)}
        position = next((p for p, each in errors.items() if each is not None and each.any()), None)
        if position is None:
            return None
        slack = _MARGIN * peak(errors[position])
        for lane, data in _lanes(step, position).items():
            way = self._noise(data) if lane == _HELD_OUT else (-1) ** lane
            # A zero, such as a ReLU writes, is the same in every precision.
            moved = np.asarray(data + (data != 0) * way * slack, data.dtype)
            self.stepper.redo(step, lane, {position: moved})
        return Selection()

    def suppress(self, step: Step) -> Selection | None:
        boxes, error, chosen = step.inputs[0], _error(step, 1), step.outputs[0].arrays[_EXACT]
        if boxes is None or chosen is None:
            return None
        overlap = step.inputs[3] if len(step.inputs) > 3 else None
        is_blurred = (blur := _error(step, 0)) is not None and blur.any()
        seed = self._random.integers(1 << 32)
        for lane, scores in _lanes(step, 1).items() if error is not None else ():
            # Two lanes take opposite noise, so that one of them reverses any near pair.
            self._random = np.random.default_rng(seed + (lane == _HELD_OUT))
            way = (-1) ** lane * (1 if lane in _VARIANTS[2:] else self._noise(scores))
            moved = {1: scores + way * np.float32(self._slack(error, scores))}
            if overlap and lane in _VARIANTS[2:]:
                moved[3] = overlap.arrays[lane] * (1 + way * (self._rtol if is_blurred else 1e-5))
                moved[3] = np.asarray(np.minimum(moved[3], 1), np.float32)
            self.stepper.redo(step, lane, moved)
        self._keep_exact_choice(step, 0)
        sizes = boxes.arrays[_EXACT][..., 2:]
        is_undefined = graphs.attribute(step.node, "center_point_box", 0) and (sizes <= 0).any()
        return Selection((len(chosen),), math.inf, bool(is_undefined))


def plausible_answers(
    reference: Reference, feeds: Mapping[str, Any], tolerance: Tolerance
) -> Plausible:
    walk = _Walk(reference, feeds, tolerance.rtol)
    rounding = Rounding(tolerance.rounding, reference.from_shapes)
    behind: dict[object, Selection] = {}
    for step in walk.stepper:
        op, made = step.node.op_type, None
        with np.errstate(all="ignore"):
            rounding.apply(walk.stepper, step, _ROUNDED)
            if op in _RANKS:
                made = walk.rank(step)
            elif op == "NonMaxSuppression":
                made = walk.suppress(step)
            elif _compares(step.node):
                made = walk.compare(step)
        earlier = [behind[live.value] for live in step.inputs if live and live.value in behind]
        if op in _LISTS and earlier and (listed := step.outputs[0].arrays[_EXACT]) is not None:
            made = Selection((listed.shape[-1 if op == "NonZero" else 0],), math.inf)
        if joined := [*filter(None, [made]), *earlier]:
            behind |= {live.value: Selection.joined(joined) for live in step.outputs}
    results, outputs = walk.stepper.results, walk.stepper.outputs
    return Plausible(
        results(_EXACT),
        results(_ROUNDED),
        list(map(results, _VARIANTS)),
        results(_HELD_OUT),
        {name: behind[live.value] for name, live in outputs.items() if live.value in behind},
    )
