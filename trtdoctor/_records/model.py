"""What the onnxruntime process reports back."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .result import Drawing, Interface, Location, Run, Shape, Tensor


class Node(NamedTuple):
    """A node. One without a name goes by its first output."""

    name: str
    op: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scope: str = ""
    source: str = ""

    def location(
        self, file: str, note: str, role: Literal["cause", "symptom"] = "cause"
    ) -> Location:
        context = [part for part in (self.scope, self.source) if part]
        return Location(role, file, node=self.name, note=", ".join([note, *context]))


class Summary(NamedTuple):
    interface: Interface
    exporter: Literal["torchscript", "dynamo", "tensorflow", "other"]
    opset: int
    precision: Literal["fp32", "fp16", "bf16", "quantised"]
    data_files: tuple[str, ...]


class Flaw(NamedTuple):
    """Why a file is no usable model."""

    message: str
    fix: str
    node: Node | None = None


class ModelInputs(NamedTuple):
    """Inputs on which the model runs. `shapes` are those at batch 1."""

    tensors: tuple[Tensor, ...]
    shapes: dict[str, Shape]
    assumptions: tuple[str, ...] = ()

    @property
    def batched(self) -> bool:
        return any(tensor.batch_axis is not None for tensor in self.tensors)

    def at(self, batch: int) -> dict[str, Shape]:
        return {
            tensor.name: tuple(
                batch if axis == tensor.batch_axis else size
                for axis, size in enumerate(self.shapes[tensor.name])
            )
            for tensor in self.tensors
        }

    def batch_of(self, shapes: dict[str, Shape]) -> int | None:
        sizes = (shapes[t.name][t.batch_axis] for t in self.tensors if t.batch_axis is not None)
        return next(sizes, None)


class Survey(NamedTuple):
    """The reference runs. `not_run` are the outputs behind nodes that onnxruntime lacks."""

    runs: tuple[Run, ...]
    foreign: tuple[Node, ...] = ()
    not_run: tuple[str, ...] = ()
    sized_by_data: tuple[str, ...] = ()


class Culprit(NamedTuple):
    """The node at which a fault starts. `action` continues a sentence that begins with its name."""

    node: Node
    action: str
    drawing: Drawing | None = None


BatchLoss = Literal["dropped", "merged", "squeezed", "reduced", "constant", "static-input"]


class BatchFault(NamedTuple):
    """A place where the batch is lost, and what comes of it."""

    kind: BatchLoss
    culprit: Culprit
    shapes: dict[str, dict[int, Shape]]
    failures: tuple[tuple[Node, str], ...] = ()
    failing_batches: tuple[int, ...] = ()
    certain: bool = True
    inferred: bool = False
    tensor: str | None = None


class Mixing(NamedTuple):
    culprit: Culprit
    outputs: tuple[str, ...]
    batch: int
    row: int
    difference: float


class RowStudy(NamedTuple):
    """Each row against that sample alone. `notes` say what could not be compared, and why."""

    faults: tuple[Mixing, ...] = ()
    notes: tuple[str, ...] = ()


class Overflow(NamedTuple):
    culprit: Culprit
    outputs: tuple[str, ...]
    non_finite: bool


class Tolerance(NamedTuple):
    """`flips` is the share of an integer row that may differ, as near ties make it do."""

    name: str
    atol: float
    rtol: float
    flips: float
