"""What the TensorRT process reports back."""

from __future__ import annotations

from typing import Literal, NamedTuple

from .model import Node
from .release import Release
from .result import Interface, Shape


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


class Build(NamedTuple):
    """`outcome` is "parsed" where there was no profile to build with."""

    outcome: Literal["built", "cached", "parsed", "rejected", "failed", "crashed"]
    rejections: tuple[Rejection, ...] = ()
    errors: tuple[str, ...] = ()
    fp16: bool = False

    @property
    def has_plan(self) -> bool:
        """Whether there is an engine to run."""
        return self.outcome in ("built", "cached")


class Loaded(NamedTuple):
    """`interface` is None if the load failed. `log` holds TensorRT's errors and warnings."""

    interface: Interface | None
    log: tuple[str, ...] = ()


FailedStep = Literal["profile", "input-shape", "unset", "output-shape", "unresolved", "execute"]


class Executed(NamedTuple):
    """One inference. `outputs` are pickled arrays, for the onnxruntime process to compare."""

    shapes: dict[str, Shape]
    outputs: bytes = b""
    failed_step: FailedStep | None = None
    error: str = ""
    mixed: tuple[str, ...] = ()
    non_finite: tuple[str, ...] = ()
