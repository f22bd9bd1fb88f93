"""What the TensorRT process reports back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .model import Node, Tolerance
from .record import Record
from .release import Release
from .result import Interface, OutputRun, Profile, Shape


class Backend(NamedTuple):
    """The TensorRT that does the work here, and its GPU if there is one."""

    release: Release
    gpu: str | None
    no_gpu_reason: str = ""


class Rejection(NamedTuple):
    """A node that the parser refused. `invalid` ones are wrong rather than unsupported."""

    node: Node | None
    reason: str
    plugin: bool = False
    invalid: bool = False


@dataclass(frozen=True, eq=False)
class Build(Record):
    """`outcome` is "parsed" where there was no profile to build with.

    `flags` are the trtexec flags that it was built with, and `unhonoured` says which had no effect.
    """

    outcome: Literal["built", "cached", "parsed", "rejected", "failed", "crashed"]
    rejections: tuple[Rejection, ...] = ()
    errors: tuple[str, ...] = ()
    fp16: bool = False
    flags: tuple[str, ...] = field(default=(), kw_only=True)
    unhonoured: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def has_plan(self) -> bool:
        """Whether there is an engine to run."""
        return self.outcome in ("built", "cached")


class BuildRequest(NamedTuple):
    """`profiles` is None to parse only. `marks` are tensors that become outputs too.

    `values` has, for each profile, the values of inputs that may turn out to hold shapes.
    `hashes` are those of the model's files. Without them, nothing is cached.
    """

    path: bytes
    profiles: Sequence[Profile] | None = None
    values: Sequence[Profile] = ()
    flags: Mapping[str, str] = {}
    marks: Sequence[str] = ()
    hashes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Loaded(Record):
    """`interface` is None if the load failed. `log` holds TensorRT's errors and warnings.

    `values` has, for each profile, the values that it allows the inputs that hold shapes.
    A `refitted` plan was stripped of its weights, and got them from the model.
    """

    interface: Interface | None
    log: tuple[str, ...] = ()
    values: tuple[Profile, ...] = field(default=(), kw_only=True)
    refitted: bool = field(default=False, kw_only=True)


FailedStep = Literal["profile", "input-shape", "unset", "output-shape", "unresolved", "execute"]


@dataclass(frozen=True, eq=False)
class Executed(Record):
    """One inference. `outputs` are pickled arrays, for the onnxruntime process to compare.

    `against_alone` are the outputs with no reference, each row compared with its sample alone.
    """

    shapes: dict[str, Shape]
    outputs: bytes = b""
    failed_step: FailedStep | None = None
    error: str = ""
    mixed: tuple[str, ...] = ()
    non_finite: tuple[str, ...] = ()
    against_alone: tuple[OutputRun, ...] = field(default=(), kw_only=True)


class Alone(NamedTuple):
    """How each row of `outputs` is held against a batch of `size` that holds only its sample.

    `axes` are the inputs' batch axes. With `selects`, ties may decide what a row holds.
    """

    outputs: Sequence[str]
    axes: Mapping[str, int]
    size: int
    tolerance: Tolerance
    selects: bool


class Layer(NamedTuple):
    name: str
    is_plugin: bool


class Attempt(NamedTuple):
    """An engine that was built, run once and freed. `layers` go by the tensors they write."""

    build: Build
    executed: Executed | None = None
    layers: Mapping[str, Layer] = {}
