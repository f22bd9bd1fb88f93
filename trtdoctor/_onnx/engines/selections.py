"""Finds, among the plausible answers, the one that is closest to an engine's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from trtdoctor._onnx.inputs.samples import Array

_ITEMS_AT_ONCE = 256


class Selection(NamedTuple):
    """The choices before an output. `counts` are how many items each picks, the latest first.

    An item may stand up to `reach` places from its own. With `undefined`, ONNX does not say what
    is to be picked.
    """

    counts: tuple[int, ...] = ()
    reach: float = 0
    undefined: bool = False

    @classmethod
    def joined(cls, selections: Sequence[Selection]) -> Selection:
        return cls(
            tuple(dict.fromkeys(count for each in selections for count in each.counts)),
            max(each.reach for each in selections),
            any(each.undefined for each in selections),
        )


def _item_axis(actual: Array, exact: Array, selection: Selection, batch_axis: int) -> int | None:
    axes = [axis for axis in range(exact.ndim) if axis != batch_axis]
    if not selection.reach or actual.ndim != exact.ndim:
        return None
    candidates = [axis for axis in axes if actual.shape[axis] != exact.shape[axis]]
    candidates += [a for count in selection.counts for a in axes if exact.shape[a] == count]
    # The items may have been padded, or merged with the batch.
    return next(iter([*candidates, *(a for a in axes if exact.shape[a] > 1)]), None)


def _flat(items: Array) -> Array:
    flat = items.reshape(len(items), math.prod(items.shape[1:])).astype(np.float64)
    return np.clip(np.nan_to_num(flat), -1e18, 1e18)


def _closest(items: Array, pool: Array, places: Array, reach: float) -> tuple[Array, Array]:
    """For each item, the closest in `pool` that stands within `reach`, and how far off it is."""
    items, pool = _flat(items), _flat(pool)
    indices, lengths = np.zeros(len(items), int), (pool**2).sum(1)
    if not len(pool):
        return indices, np.full(len(items), math.inf)
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        some = items[start : start + _ITEMS_AT_ONCE]
        distances = lengths - 2 * some @ pool.T
        distances[np.abs(np.arange(start, start + len(some))[:, None] - places) > reach] = math.inf
        indices[start : start + len(some)] = distances.argmin(1)
    return indices, np.linalg.norm(items - pool[indices], axis=1)


def _nearest_items(actual: Array, answers: Sequence[Array], reach: float, rtol: float) -> Array:
    """Each item must be in some answer, and none that is in all of them may be missing."""
    exact, counts = answers[0], [len(each) for each in answers]
    if not 2 * min(counts) - max(counts) <= len(actual) <= 2 * max(counts) - min(counts):
        return exact
    allowed = rtol * np.linalg.norm(_flat(exact), axis=1).max(initial=0) * (exact.dtype.kind == "f")

    def is_in(items: Array, limit: float) -> Any:
        return _closest(exact, items, np.zeros(len(items)), math.inf)[1] <= limit

    certain = np.all([is_in(each, allowed / 100) for each in answers], axis=0)
    pool, places = np.concatenate(answers), np.concatenate(list(map(np.arange, counts)))
    if not len(pool) or (len(actual) != len(exact) and (certain & ~is_in(actual, allowed)).any()):
        return exact
    found: Array = pool[_closest(actual, pool, places, reach)[0]]
    return exact if (certain & ~is_in(found, allowed)).any() else found


def _nearest_elements(actual: Array, answers: Sequence[Array]) -> Array:
    alike = [each for each in answers if each.shape == actual.shape]
    if not alike:
        return answers[0]
    found = alike[0]
    for each in alike[1:]:
        gaps = [np.abs(np.subtract(actual, x, dtype=np.float64)) for x in (each, found)]
        found = np.where(gaps[0] < gaps[1], each, found)
    return found


def nearest(
    actual: Array, answers: Sequence[Array], selection: Selection, batch_axis: int, rtol: float
) -> Array:
    """`answers` start with the exact one. `batch_axis` is -1 if no axis has one entry a sample."""
    exact = answers[0]
    axis = _item_axis(actual, exact, selection, batch_axis)
    if axis is None:
        return _nearest_elements(actual, answers)

    def others(data: Array) -> tuple[int, ...]:
        return (*data.shape[:axis], *data.shape[axis + 1 :])

    if others(actual) != others(exact):
        return exact

    def by_row(data: Array) -> Array:
        if batch_axis < 0:
            return np.moveaxis(data, axis, 0)[None]
        return np.moveaxis(data, (batch_axis, axis), (0, 1))

    pools = [by_row(each) for each in answers if others(each) == others(exact)]
    rows = [
        _nearest_items(items, [each[row] for each in pools], selection.reach, rtol)
        for row, items in enumerate(by_row(actual))
    ]
    if len({row.shape for row in rows}) != 1:
        return exact
    if batch_axis < 0:
        return np.moveaxis(rows[0], 0, axis)
    return np.moveaxis(np.stack(rows), (0, 1), (batch_axis, axis))
