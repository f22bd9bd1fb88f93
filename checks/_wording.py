"""Phrases that several checks share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trtdoctor.evidence import Tensor

_MOST_NAMES = 4


def listed(words: Iterable[object]) -> str:
    """ "a, b and c"."""
    texts = list(dict.fromkeys(map(str, words)))
    if len(texts) > _MOST_NAMES:
        texts[_MOST_NAMES - 1 :] = [f"{len(texts) - _MOST_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def quoted(names: Iterable[str]) -> str:
    return listed(f'"{name}"' for name in names)


def named(noun: str, names: Sequence[str], one: str = "", several: str = "") -> str:
    """`output "a" stays`, or `outputs "a" and "b" stay`."""
    single = len(set(names)) == 1
    return f"{noun}{'' if single else 's'} {quoted(names)} {one if single else several}".strip()


def engine_shape(tensor: Tensor) -> tuple[int, ...]:
    """The shape as an engine reports it."""
    return tuple(size if isinstance(size, int) else -1 for size in tensor.shape or ())


def by_batch(shapes: Mapping[int, object]) -> str:
    return "   ".join(f"batch {batch} -> {shape}" for batch, shape in sorted(shapes.items())[:4])
