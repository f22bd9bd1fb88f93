"""What an engine's rows show with no reference: each must be what its sample gives alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trtdoctor._onnx.analyses.rows import difference
from trtdoctor._onnx.inputs.samples import Array
from trtdoctor._records.engine import Alone
from trtdoctor._records.result import OutputRun

from .compare import compare_output, typical_size

# The same kernels on the same shapes agree far more closely than this.
_MIXING = 1e-2
_MOST_ROWS = 4

Arrays = Mapping[str, Array]


def _mostly_the_same_items(row: Array, alone: Array) -> bool:
    """The same kernels give the same bits, but may break a tie either way."""
    ours, theirs = ({item.tobytes() for item in np.atleast_1d(each)} for each in (row, alone))
    return 2 * len(ours & theirs) >= max(len(ours), len(theirs))


def against_alone(
    run: Callable[[Arrays], Arrays],
    feeds: Arrays,
    outputs: Arrays,
    moving: Mapping[str, Sequence[int]],
    alone: Alone,
) -> tuple[OutputRun, ...]:
    """`moving` are each output's axes whose sizes follow from those of the inputs."""
    batch = next(feeds[name].shape[axis] for name, axis in alone.axes.items())
    rows = range(min(batch, _MOST_ROWS))
    singly = [
        run({**feeds, **{n: feeds[n].take([row] * alone.size, a) for n, a in alone.axes.items()}})
        for row in rows
    ]
    results = []
    for name in filter(outputs.__contains__, alone.outputs):
        data, first = outputs[name], singly[0][name]
        axes = [a for a in moving[name] if (data.shape[a], first.shape[a]) == (batch, alone.size)]
        if len(axes) != 1 or (alone.selects and data.dtype.kind != "f"):
            continue
        actual = np.moveaxis(data, axes[0], 0)[: len(rows)]
        firsts = [each[name].take(0, axes[0]) for each in singly]
        if any(each.shape != actual.shape[1:] for each in firsts):
            continue
        expected = np.stack(firsts)
        for row in rows:
            if alone.selects and _mostly_the_same_items(actual[row], expected[row]):
                expected[row] = actual[row]
            # A row may hold its own number.
            expected[row] = np.where(
                (actual[row] == row) & (expected[row] == 0), row, expected[row]
            )
        floor = typical_size(expected)
        result = compare_output(name, actual, expected, len(rows), 0, alone.tolerance, floor)
        results.append(OutputRun(name, data.shape, data.shape, result.rows, against_alone=True))
    return tuple(results)


def mixed_outputs(
    run: Callable[[list[int] | None], Arrays], outputs: Arrays, batch: int
) -> tuple[str, ...]:
    """Those whose row 0 changes when only the other rows do. `run` takes the samples to run."""
    again, swapped = run(None), run([0, *range(batch + 1, 2 * batch)])
    return tuple(
        name
        for name, data in outputs.items()
        if data.shape[:1] == (batch,)
        and data.dtype.kind == "f"
        and batch not in data.shape[1:]
        and data.shape == swapped[name].shape == again[name].shape
        and difference(again[name][0], data[0]) < _MIXING / 10
        and difference(swapped[name][0], data[0]) > _MIXING
    )
