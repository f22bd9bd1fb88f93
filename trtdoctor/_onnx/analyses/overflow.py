"""Finds the first node whose values leave FP16's range and go on to harm an output.

Lane 0 runs in FP32. Lane 1 has FP16's range but keeps FP32's precision, so that range is the only
difference, and the two lanes share their work until a value leaves it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.execute.stepper import Live, Stepper, Traced
from trtdoctor._onnx.execute.widened import FP16_MAX, widen, without_half_cast
from trtdoctor._records.model import Culprit, Overflow

from .census import peak
from .drawing import draw
from .rows import difference

_FP16_ZERO = 2.0**-25
_HARM = 0.02


def _is_float(data: Any, *names: str) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.name in names and data.size > 0


def _clip(data: Any) -> Any:
    if not _is_float(data, "float32"):
        return data
    if max(-data.min(), data.max()) <= FP16_MAX:
        # Only a lone tiny number, such as an epsilon, does harm by becoming zero.
        return np.zeros_like(data) if data.size == 1 and 0 < abs(data.item()) < _FP16_ZERO else data
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(data) > FP16_MAX, np.copysign(np.float32(np.inf), data), data)


def _left_range(exact: Any, limited: Any) -> bool:
    return _is_float(limited, "float16", "float32") and (
        exact.shape == limited.shape and bool((np.isfinite(exact) & ~np.isfinite(limited)).any())
    )


def _harmed(live: Live) -> bool:
    exact, limited = live.arrays
    if exact is limited or not isinstance(exact, np.ndarray):
        return False
    if not isinstance(limited, np.ndarray) or exact.shape != limited.shape:
        return True
    return difference(widen(limited), exact) > _HARM


def trace_overflow(
    reference: Reference, feeds: Mapping[str, Any], simulate: bool
) -> list[Overflow]:
    """With `simulate`, every float tensor is limited; otherwise only the FP16 ones."""

    def load(lane: int, data: Any) -> Any:
        return widen(data) if lane == 0 else _clip(data) if simulate else data

    lanes = [{name: load(lane, data) for name, data in feeds.items()} for lane in (0, 1)]
    stepper = Stepper(
        reference,
        lanes,
        adjust=lambda lane, node: node if lane else without_half_cast(node),
        load=load,
    )
    roots: dict[Traced, tuple[Traced, str]] = {}
    for step in stepper:
        inputs = [each for each in step.inputs if each]
        inherited = [roots[each.value] for each in inputs if each.value in roots]
        for output in step.outputs:
            output.arrays[:] = [load(lane, data) for lane, data in enumerate(output.arrays)]
            exact, limited = output.arrays
            if output.value.constant or not _harmed(output):
                continue
            if inherited:
                roots[output.value] = min(inherited, key=lambda root: root[0].order)
            elif isinstance(exact, np.ndarray) and _left_range(exact, limited):
                roots[output.value] = (output.value, _action(inputs, exact))

    harmed: dict[tuple[Traced, str], list[str]] = {}
    for name in reference.outputs:
        live = stepper.outputs[name]
        if live.value in roots and not _only_masked(*live.arrays):
            harmed.setdefault(roots[live.value], []).append(name)
    found = []
    for (root, action), names in harmed.items():
        assert root.node is not None
        drawing = draw(reference.model, stepper, root.node, {0: "shape"})
        non_finite = any(_left_range(*stepper.outputs[name].arrays) for name in names)
        culprit = Culprit(reference.model.describe(root.node), action, drawing)
        found.append(Overflow(culprit, tuple(names), non_finite))
    return found


def _only_masked(exact: Any, limited: Any) -> bool:
    """Whether an output differs only in that its masked entries, hugely negative, became -inf."""
    if (
        not (_is_float(exact, "float32") and isinstance(limited, np.ndarray))
        or exact.shape != limited.shape
    ):
        return False
    return (
        difference(widen(limited), np.where(exact < -1e8, -np.inf, exact).astype(np.float32))
        <= _HARM
    )


def _action(inputs: list[Live], exact: Any) -> str:
    for each in inputs:
        constant, limited = each.arrays
        if (
            each.value.constant
            and _is_float(constant, "float32")
            and _left_range(constant, limited)
        ):
            extreme = constant.ravel()[np.argmax(np.abs(constant))]
            return f"uses the constant {extreme:.3g}, which is infinite in FP16"
    if peak(exact) > FP16_MAX:
        return f"reaches {peak(exact):.3g}, beyond FP16's {FP16_MAX:.0f}"
    return "turns infinite or NaN, as a tiny number before it is zero in FP16"
