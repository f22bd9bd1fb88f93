"""Compares an engine's outputs with the reference, row by row."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtdoctor._onnx.inputs.samples import Array
from trtdoctor._records.model import Tolerance
from trtdoctor._records.result import OutputRun, RowError

# JSON has no infinity.
_HUGE = 1e9


def _ratio(error: float, allowed: float) -> float:
    return min(error / allowed, _HUGE) if allowed else _HUGE * bool(error)


def _rounded(number: float) -> float:
    return float(f"{min(number, 1e300):.4g}")


def typical_size(expected: Array) -> float:
    """The root mean square of the ordinary values, leaving out those that stand for a mask."""
    if expected.dtype.kind != "f":
        return 0.0
    ordinary = expected[np.abs(expected) < 1e8].astype(np.float64)
    return float(np.sqrt(np.mean(ordinary**2))) if ordinary.size else 0.0


def both_masked(actual: Array, expected: Array) -> Array:
    """FP16 writes a mask's huge negative number as -inf or as its own lowest value."""
    return (expected < -1e8) & (actual < -6e4)


def _row_error(
    row: int, actual: Array, expected: Array, tolerance: Tolerance, floor: float
) -> RowError:
    exact = expected.dtype.kind != "f"
    actual, expected = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    masked = both_masked(actual, expected) & (not exact)
    finite = np.isfinite(actual) & np.isfinite(expected) & ~masked
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    non_finite = int(np.count_nonzero(~finite & ~masked & ~same))
    actual, expected = actual[finite], expected[finite]
    gap = np.abs(actual - expected)
    largest = float(gap.max(initial=0))
    distance, length = float(np.linalg.norm(gap)), float(np.linalg.norm(expected))
    lengths = length * float(np.linalg.norm(actual))
    cosine = float(actual @ expected) / lengths if lengths else float(not distance)
    if exact:
        excess = _ratio(int(np.count_nonzero(gap)), int(tolerance.flips * gap.size) + 0.5)
    else:
        # The worst element against the row's peak, and the row as a whole against its bulk. The
        # floor keeps a row that happens to be near zero from being held to a tiny scale.
        root = max(gap.size, 1) ** 0.5
        peak, bulk = max(float(np.abs(expected).max(initial=0)), floor), max(length / root, floor)
        excess = max(
            _ratio(largest, tolerance.atol + tolerance.rtol * peak),
            _ratio(distance / root, tolerance.atol + tolerance.rtol * bulk),
        )
    figures = (_HUGE if non_finite else excess, largest, _ratio(distance, length))
    excess, absolute, relative = map(_rounded, figures)
    return RowError(row, excess, absolute, relative, round(cosine, 6), non_finite)


def compare_output(
    name: str,
    actual: Any,
    expected: Array,
    batch: int | None,
    axis: int,
    tolerance: Tolerance,
    floor: float,
) -> OutputRun:
    """`axis` holds the batch. An output with no such axis is compared as one row."""
    if actual.shape != expected.shape:
        return OutputRun(name, actual.shape, expected.shape)
    rows = [(actual, expected)]
    if batch and 0 <= axis < expected.ndim and expected.shape[axis] % batch == 0:
        rows = list(
            zip(np.split(actual, batch, axis), np.split(expected, batch, axis), strict=True)
        )
    with np.errstate(all="ignore"):
        errors = tuple(_row_error(row, *pair, tolerance, floor) for row, pair in enumerate(rows))
    return OutputRun(name, actual.shape, expected.shape, errors)
