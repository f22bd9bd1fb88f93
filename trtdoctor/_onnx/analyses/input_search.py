"""Finds sizes and data on which a model runs, by trying them."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from trtdoctor._onnx.execute.reference import Reference
from trtdoctor._onnx.execute.runtime import RunError
from trtdoctor._onnx.inputs.samples import STYLES, Sampler, Style
from trtdoctor._records.batch_axes import is_anonymous, is_named_batch
from trtdoctor._records.errors import Skip
from trtdoctor._records.result import Shape, Tensor

_MOST_ATTEMPTS = 300
_MOST_SECONDS = 45
_MOST_ELEMENTS = 1 << 24
_COMMON_SIZES = (32, 64, 8, 224, 128, 256, 4, 2, 1, 3, 28, 384, 512, 640, 1024, 3000, 16000)


class Guess(NamedTuple):
    batch: int
    sizes: dict[str, int]
    style: Style


class Found(NamedTuple):
    """The best guess. It ran if `error` is None."""

    guess: Guess
    shapes: dict[str, Shape]
    outputs: dict[str, Any]
    error: RunError | None


def _symbol(tensor: Tensor, axis: int) -> str:
    declared = str((tensor.shape or ())[axis])
    return f"{tensor.name}[{axis}]" if declared == "?" else declared


def _first_size(tensor: Tensor, axis: int) -> int:
    name, rank = _symbol(tensor, axis).lower(), len(tensor.shape or ())
    sequence = re.search("seq|len|time|token|past", name)
    if (
        "channel" in name
        or name == "c"
        or (
            rank >= 4
            and axis == 1
            and is_anonymous(name.replace(f"{tensor.name.lower()}[1]", "?"))
            and (tensor.shape or ())[-1] not in (1, 3)
        )
    ):
        return 3
    if axis == 0 and not sequence:
        return 5
    if (
        re.search("audio|wav|sample", f"{name} {tensor.name.lower()}")
        and rank <= 3
        and axis == rank - 1
    ):
        return 16000
    if sequence or rank < 4:
        return 16
    return 224 if rank == 4 else 32


class InputSearch:
    """Climbs towards inputs that run: a change is kept when it moves the failure further on."""

    def __init__(
        self,
        reference: Reference,
        sampler: Sampler,
        tensors: Sequence[Tensor],
        known: Mapping[str, Shape],
    ) -> None:
        self._reference, self._sampler, self._tensors, self._known = (
            reference,
            sampler,
            tensors,
            known,
        )
        self._order = {name: index for index, name in enumerate(reference.model.nodes)}
        self._fixed: dict[str, int] = {}
        self.free: dict[str, int] = {}
        for tensor in tensors:
            if (
                tensor.shape is None
                and tensor.name not in known
                and tensor.dtype[:3] in ("flo", "int", "uin", "boo")
            ):
                raise Skip(
                    f'input "{tensor.name}" declares no shape: '
                    "give it with --opt-shapes or --inputs"
                )
            for axis, declared in enumerate(tensor.shape or ()):
                if isinstance(declared, str) and axis != tensor.batch_axis:
                    if tensor.name in known:
                        self._fixed[_symbol(tensor, axis)] = known[tensor.name][axis]
                    else:
                        self.free.setdefault(_symbol(tensor, axis), _first_size(tensor, axis))
        self.free = {name: size for name, size in self.free.items() if name not in self._fixed}

    def shapes(self, guess: Guess) -> dict[str, Shape]:
        sizes = guess.sizes | self._fixed
        return {
            tensor.name: tuple(
                guess.batch
                if axis == tensor.batch_axis
                else declared
                if isinstance(declared, int)
                else sizes[_symbol(tensor, axis)]
                for axis, declared in enumerate(
                    self._known.get(tensor.name, ()) if tensor.shape is None else tensor.shape
                )
            )
            for tensor in self._tensors
        }

    def attempt(self, guess: Guess) -> Found:
        shapes = self.shapes(guess)
        try:
            outputs = self._reference.run(self._sampler.feeds(self._tensors, shapes, guess.style))
        except RunError as error:
            return Found(guess, shapes, {}, error)
        return Found(guess, shapes, outputs, None)

    def _progress(self, found: Found) -> float:
        return math.inf if found.error is None else self._order.get(found.error.node or "", -1)

    def _hints(self, error: RunError) -> list[int]:
        """Sizes in the error and in the graph's constants, which is where baked sizes live."""
        model = self._reference.model
        numbers = [int(number) for number in re.findall(r"\b\d{1,5}\b", str(error))]
        failing = model.nodes.get(error.node or "")
        for node in [*([failing] if failing else []), *model.nodes.values()]:
            if node is failing or node.op_type in ("Reshape", "Expand", "Add", "Concat"):
                for name in node.input:
                    if name in model.constants:
                        numbers += model.small_integers(name) or model.constants[name].dims
        return [number for number in dict.fromkeys(numbers) if 0 < number <= 20000][:24]

    def _changes(self, guess: Guess, error: RunError, stay: bool) -> Iterator[Guess]:
        hints = self._hints(error)
        yield from (guess._replace(style=style) for style in STYLES[1:3])
        if stay:
            return
        # A flattened feature map or a position table betrays the side of a square image.
        sides = [
            math.isqrt(n) * s
            for n in hints
            if math.isqrt(n) ** 2 in (n, n - 1) and n > 3
            for s in (4, 8, 14, 16, 32)
        ]
        sizes = list(dict.fromkeys([*_COMMON_SIZES[:5], *hints, *_COMMON_SIZES, *sides]))
        together = [name for name, size in self.free.items() if size not in (3, 5)]
        for size in sizes if together else ():
            yield guess._replace(sizes=guess.sizes | dict.fromkeys(together, size))
        if any(tensor.batch_axis is not None for tensor in self._tensors):
            batches = dict.fromkeys(
                [1, 2, 3, 4, 8, *(n for n in hints if n <= 256), 5, 6, 7, 16, 32]
            )
            yield from (guess._replace(batch=batch) for batch in batches)
        # A mask as long as the cached and the new tokens together.
        sums = [a + b for a in set(guess.sizes.values()) for b in (*set(guess.sizes.values()), 1)]
        for size in dict.fromkeys([*sums, *sizes]):
            yield from (guess._replace(sizes=guess.sizes | {name: size}) for name in self.free)

    def run(self, *, quick: bool = False) -> Found:
        """With `quick`, only the first sizes are tried."""
        best = self.attempt(Guess(1, self.free, "varied"))
        tried, deadline = [best.guess], time.monotonic() + _MOST_SECONDS
        while best.error is not None:
            for guess in self._changes(best.guess, best.error, quick):
                largest = max(map(math.prod, self.shapes(guess).values()), default=0)
                if guess in tried or (largest > _MOST_ELEMENTS and guess.sizes != self.free):
                    continue
                if len(tried) >= _MOST_ATTEMPTS or time.monotonic() > deadline:
                    return best
                tried.append(guess)
                found = self.attempt(guess)
                if self._progress(found) > self._progress(best):
                    best = found
                    break
            else:
                break
        return best

    def is_length_not_batch(self, found: Found) -> bool:
        """Whether an unnamed axis that needs over 4 rows, and takes more, is really a length."""
        named = any(is_named_batch(size) for t in self._tensors for size in t.shape or ())
        if named or found.error or found.guess.batch <= 4:
            return False
        return self.attempt(found.guess._replace(batch=found.guess.batch * 2)).error is None
