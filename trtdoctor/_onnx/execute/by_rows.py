"""A model in which some nodes are given one row at a time, as if their faults were cured."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from onnx import NodeProto

from trtdoctor._records.errors import Skip

from .kernels import Kernels
from .reference import Reference
from .stepper import Stepper


class _RowKernels(Kernels):
    def __init__(
        self, reference: Reference, nodes: Collection[str], batched: Collection[str]
    ) -> None:
        super().__init__(reference.model, reference.loop_seconds)
        self._nodes, self._batched = nodes, batched

    def run(self, node: NodeProto, data: Mapping[str, Any]) -> list[Any]:
        if node.name not in self._nodes:
            return super().run(node, data)
        split = {name: each for name, each in data.items() if name in self._batched}
        counts = {len(each) if getattr(each, "ndim", 0) else 0 for each in split.values()}
        if len(counts) != 1 or 0 in counts:
            raise Skip("its inputs do not hold one row for each sample")
        rows = []
        for row in range(counts.pop()):
            rows.append(
                super().run(
                    node, {**data, **{name: each[row : row + 1] for name, each in split.items()}}
                )
            )
        outputs = list(zip(*rows, strict=True))
        if any(
            np.shape(part) != (1, *np.shape(parts[0])[1:]) for parts in outputs for part in parts
        ):
            raise Skip("it does not make one row of each sample")
        return [np.concatenate(parts) for parts in outputs]


class ByRows(Reference):
    """`batched` are the tensors that are computed from the batch."""

    def __init__(
        self, reference: Reference, nodes: Collection[str], batched: Collection[str]
    ) -> None:
        vars(self).update(vars(reference))
        self._kernels = _RowKernels(reference, nodes, batched)

    def kernels(self) -> Kernels:
        return self._kernels

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        stepper = Stepper(self, [feeds])
        for step in stepper:
            for error in step.errors.values():
                raise error
        outputs = {name: live.arrays[0] for name, live in stepper.outputs.items()}
        if any(each is None for each in outputs.values()):
            raise Skip("some of its nodes cannot be run on their own")
        return outputs
