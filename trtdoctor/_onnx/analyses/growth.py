"""How a tensor's shape responds to the batch size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

from trtdoctor._records.result import Shape


class Growth(NamedTuple):
    """`rows`: an axis equals the batch. `multiple`: one is proportional to it. `uneven`: neither.

    `square` has two such axes, `rank` changes its number of axes, `unknown` was seen only once.
    """

    kind: Literal["unknown", "fixed", "rows", "multiple", "square", "uneven", "rank"]
    axis: int = -1

    @property
    def follows(self) -> bool:
        return self.kind in ("rows", "multiple")


def growth(shapes: Mapping[int, Shape]) -> Growth:
    """Classifies a tensor from its shape at each batch size."""
    if len(shapes) < 2:
        return Growth("unknown")
    (batch, first), *_ = shapes.items()
    if any(len(shape) != len(first) for shape in shapes.values()):
        return Growth("rank")
    moving = [a for a in range(len(first)) if any(s[a] != first[a] for s in shapes.values())]
    if not moving:
        return Growth("fixed")
    scaling = [a for a in moving if all(s[a] * batch == first[a] * b for b, s in shapes.items())]
    if len(scaling) > 1:
        return Growth("square", scaling[0])
    if not scaling:
        return Growth("uneven", moving[0])
    return Growth("rows" if first[scaling[0]] == batch else "multiple", scaling[0])
