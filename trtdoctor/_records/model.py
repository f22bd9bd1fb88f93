"""What the onnxruntime process reports back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .record import Record
from .result import Drawing, Interface, Location, Run, Shape, Tensor


class Constant(NamedTuple):
    """A tensor stored in the model. `values` is flat, and None for more than 256 elements."""

    dtype: str
    shape: Shape
    values: tuple[Any, ...] | None


@dataclass(frozen=True, eq=False)
class Node(Record):
    """A node. One without a name goes by its first output.

    `attributes` holds each attribute as a number, a string, a `Constant` or a tuple of those, with
    ONNX's default for the model's opset where the file gives none. Subgraphs are left out.
    `constants` holds those of `inputs` that are initializers or come from a Constant node.
    `scope` names the function or subgraph that it lies in, and `source` the code that made it.
    """

    name: str
    op: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    scope: str = ""
    source: str = ""
    attributes: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    constants: Mapping[str, Constant] = field(default_factory=dict, kw_only=True)

    def location(
        self, file: str, note: str, role: Literal["cause", "symptom"] = "cause"
    ) -> Location:
        """This node in `file`. `note` continues a sentence that begins with its name."""
        context = [part for part in (self.scope, self.source) if part]
        return Location(role, file, node=self.name, note=", ".join([note, *context]))


class Summary(NamedTuple):
    """A model as its file describes it. `data_files` hold its external weights."""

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
        """Whether any input has a batch axis."""
        return any(tensor.batch_axis is not None for tensor in self.tensors)

    def at(self, batch: int) -> dict[str, Shape]:
        """Each input's shape at `batch`."""
        return {
            tensor.name: tuple(
                batch if axis == tensor.batch_axis else size
                for axis, size in enumerate(self.shapes[tensor.name])
            )
            for tensor in self.tensors
        }

    def batch_of(self, shapes: dict[str, Shape]) -> int | None:
        """The batch size in `shapes`."""
        sizes = (shapes[t.name][t.batch_axis] for t in self.tensors if t.batch_axis is not None)
        return next(sizes, None)


@dataclass(frozen=True, eq=False)
class Survey(Record):
    """The reference runs. `not_run` are the outputs behind the `foreign` nodes that it lacks."""

    runs: tuple[Run, ...]
    foreign: tuple[Node, ...] = ()
    not_run: tuple[str, ...] = ()
    sized_by_data: tuple[str, ...] = ()
    ran_a_node: bool = field(default=True, kw_only=True)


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
    """`row` of `outputs` differs from that sample alone by `difference`, relative to its size."""

    culprit: Culprit
    outputs: tuple[str, ...]
    batch: int
    row: int
    difference: float


class RowStudy(NamedTuple):
    """Each row against that sample alone. `notes` say what could not be compared, and why."""

    faults: tuple[Mixing, ...] = ()
    notes: tuple[str, ...] = ()


class HiddenFaults(NamedTuple):
    """What shows only once `behind` is cured. `unexamined` says why there may be more."""

    behind: Node
    batch_faults: tuple[BatchFault, ...]
    mixings: tuple[Mixing, ...]
    unexamined: str


class Overflow(NamedTuple):
    """A node that leaves FP16's range. With `non_finite`, `outputs` hold NaN or infinity."""

    culprit: Culprit
    outputs: tuple[str, ...]
    non_finite: bool


class Tolerance(NamedTuple):
    """`flips` is the share of an integer row that may differ, as near ties make it do."""

    name: str
    atol: float
    rtol: float
    flips: float
