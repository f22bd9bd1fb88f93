"""Which axis of each input is the batch, judged by the declared names. Runs settle the rest."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .errors import UsageError
from .result import Tensor

Axes = dict[str, int]

_BATCH = re.compile(r"(?i)batch|^(b|bs|bsz|nb|n_?images|num_images)(_?\d+)?$")
_ANONYMOUS = re.compile(
    r"(?i)^(\?|none|-1|[sud]\d+|unk_*\d*|.*dynamic_axes_\d+|.*dim_?\d+|.*dimension\.\d+)$"
)
_NOT_BATCH = re.compile(
    r"(?i)seq|len|time|frame|step|token|sample|height|width|channel|node|edge|point|box|roi|anchor|"
    r"class|vert|quer|^(num|n)_|^(t|l|s|h|w|c|e|k)$"
)


def is_anonymous(symbol: str) -> bool:
    return bool(_ANONYMOUS.match(symbol))


def is_named_batch(symbol: int | str) -> bool:
    return isinstance(symbol, str) and bool(_BATCH.search(symbol))


def _could_be_batch(tensor: Tensor, axis: int) -> bool:
    shape = tensor.shape or ()
    symbol = shape[axis] if axis < len(shape) else 0
    if not isinstance(symbol, str):
        return False
    if is_named_batch(symbol):
        return True
    return (is_anonymous(symbol) or not _NOT_BATCH.search(symbol)) and (
        symbol == "?" or shape.count(symbol) == 1
    )


def _spread(inputs: Sequence[Tensor], first: Tensor, axis: int) -> tuple[Axes, Axes]:
    """The inputs that surely share `first`'s batch, and those that only might."""
    symbol = (first.shape or ())[axis]
    sure, doubtful = {first.name: axis}, {}
    for tensor in inputs:
        shape = tensor.shape or ()
        named = [position for position, each in enumerate(shape) if is_named_batch(each)]
        if tensor is first:
            continue
        if symbol != "?" and symbol in shape:
            sure[tensor.name] = shape.index(symbol)
        elif named:
            doubtful[tensor.name] = named[0]
        elif _could_be_batch(tensor, axis):
            doubtful[tensor.name] = axis
        elif _could_be_batch(tensor, 0):
            doubtful[tensor.name] = 0
    return sure, doubtful


def _leads(inputs: Sequence[Tensor], recurrent: bool) -> tuple[list[tuple[Tensor, int]], bool]:
    """Candidates for the batch axis, best first, and whether to stand by the first."""
    for tensor in inputs:
        for axis, symbol in enumerate(tensor.shape or ()):
            if is_named_batch(symbol):
                return [(tensor, axis)], True
    if any(re.search("(?i)edge_?index|adj", tensor.name) for tensor in inputs):
        return [], True
    by_rank = sorted(inputs, key=lambda tensor: len(tensor.shape or ()) < 2)
    first = [(tensor, 0) for tensor in by_rank if _could_be_batch(tensor, 0)]
    second = [
        (tensor, 1)
        for tensor in by_rank
        if tensor.shape
        and len(tensor.shape) <= 3
        and tensor.shape[0] != 1
        and _could_be_batch(tensor, 1)
    ]
    if second and (not first or str((second[0][0].shape or ())[1]) in ("N", "n")):
        lead = second[0][0].shape or ()
        return second[:1], recurrent or not is_anonymous(str(lead[1]))
    if first and not is_anonymous(str((first[0][0].shape or ())[0])):
        return first[:1], True
    return first[:1] + second[:1], True


def hypotheses(
    inputs: Sequence[Tensor], forced: int | None, recurrent: bool = False
) -> tuple[list[Axes], bool]:
    """Ways to batch `inputs`, likeliest first, and whether the first holds if none runs cleanly."""
    if forced is None:
        leads, firm = _leads(inputs, recurrent)
    else:
        deep_enough = [tensor for tensor in inputs if len(tensor.shape or ()) > forced]
        if not deep_enough:
            raise UsageError(f"--batch-axis {forced}: no input has that many axes")
        leads = [(t, forced) for t in deep_enough if t.shape and isinstance(t.shape[forced], str)]
        leads, firm = leads[:1], True
    found: list[Axes] = []
    for tensor, axis in leads:
        sure, doubtful = _spread(inputs, tensor, axis)
        found.append(sure | doubtful)
        found += [
            sure | {name: position for name, position in doubtful.items() if name != left_out}
            for left_out in list(doubtful)[:3]
        ]
        if len(doubtful) > 1:
            found.append(sure)
    return found or [{}], firm


def with_axes(inputs: Sequence[Tensor], axes: Axes) -> tuple[Tensor, ...]:
    return tuple(tensor._replace(batch_axis=axes.get(tensor.name)) for tensor in inputs)
