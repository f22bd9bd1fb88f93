"""What each tensor of a graph turns out to be in one run."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.execute.stepper import SHAPE_SIZED
from trtdoctor._onnx.execute.widened import WideStepper
from trtdoctor._records.result import Shape


class Seen(NamedTuple):
    """FP16 is seen as FP32. `data` is kept if it is as small as a shape, or was asked for."""

    dtype: str
    shape: Shape
    peak: float
    constant: bool
    data: Any


def peak(data: Any) -> float:
    """The largest finite magnitude."""
    if data.dtype.kind not in "fiu":
        return 0.0
    return float(np.max(np.abs(data), where=np.isfinite(data), initial=0))


def census(
    reference: Reference, feeds: Mapping[str, Any], keep: Collection[str] = ()
) -> dict[str, Seen]:
    seen: dict[str, Seen] = {}
    for step in WideStepper(reference, feeds):
        for value, (data,) in filter(None, [*step.inputs, *step.outputs]):
            if isinstance(data, np.ndarray) and value.name and value.name not in seen:
                kept = data if data.size <= SHAPE_SIZED or value.name in keep else None
                seen[value.name] = Seen(
                    data.dtype.name, data.shape, peak(data), value.constant, kept
                )
    return seen
