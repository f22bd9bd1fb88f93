"""A model, an engine or both, with the child processes that examine them."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from trtdoctor._files.names import sha256
from trtdoctor._inputs.plan import read_header
from trtdoctor._options.settings import Settings
from trtdoctor._process.worker import IdleChildren, Progress
from trtdoctor._records.errors import Interrupted, Skip
from trtdoctor._records.lazy import once, was_used
from trtdoctor._records.release import Release
from trtdoctor._records.result import Buffer, Interface, Run, Stage, Subject
from trtdoctor._tensorrt.client import TensorRT

from ._engine import Engine
from ._model import Model

_Value = TypeVar("_Value")


def _optional(read: Callable[[], _Value]) -> _Value | None:
    with contextlib.suppress(Skip, Interrupted, RuntimeError):
        return read()
    return None


def item_bytes(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


class Deployment:
    """A model, an engine, or the two together: what one caller deploys."""

    file: str
    settings: Settings
    model: Model | None
    engine: Engine

    def __init__(
        self,
        model: Path | None,
        plan: Path | None,
        settings: Settings,
        progress: Progress,
        idle: IdleChildren | None = None,
    ) -> None:
        self.settings = settings
        wanted = settings.target or (read_header(plan).release if plan else None)
        self._tensorrt = TensorRT(settings, progress, prefer_rtx=bool(wanted and wanted.rtx))
        self._tensorrt.start()
        self.engine = Engine(plan, settings, self._tensorrt)
        self.model = (
            Model(model, settings, self._tensorrt, progress, self.engine._profiles_if_given, idle)
            if model
            else None
        )
        self.engine.model = self.model
        self.file = self.model.file if self.model else self.engine.file

    def __enter__(self) -> Deployment:
        return self

    def __exit__(self, *_: object) -> None:
        self._tensorrt.close()
        if self.model:
            self.model._close()

    @property
    def engine_given(self) -> bool:
        """Whether the user's own engine loaded, which makes a build pointless."""
        return self.engine.path is not None and _optional(lambda: self.engine.interface) is not None

    def _start_build(self) -> None:
        """Lets the build overlap with the reference runs."""
        if (model := self.model) and not self.engine_given:
            _optional(lambda: model._building)

    @property
    def target(self) -> Release | None:
        """The release to be deployed. TensorRT-RTX counts only where it was asked for."""
        if self.settings.target or (self.engine.path and self.engine.header.release):
            return self.settings.target or self.engine.header.release
        backend = _optional(lambda: self._tensorrt.backend)
        return backend.release if backend and not backend.release.rtx else None

    @once
    def interface(self) -> Interface:
        """What calling code will see: the engine's tensors if one was given, else the model's."""
        model, engine = self.model, self.engine
        if model is None or self.engine_given:
            interface = engine.interface
            inputs, runs = _optional(lambda: engine.inputs), _optional(lambda: engine.runs)
        else:
            interface = model.interface._replace(profiles=_optional(lambda: model.profiles) or ())
            inputs, runs = _optional(lambda: model.inputs), _optional(lambda: model.runs)
        axes = {tensor.name: tensor.batch_axis for tensor in inputs.tensors} if inputs else {}
        interface = interface._replace(
            inputs=tuple(t._replace(batch_axis=axes.get(t.name)) for t in interface.inputs)
        )
        return interface._replace(buffers=tuple(_buffers(interface, runs or ())))

    def _stage(self, name: str, used: bool, describe: Callable[[], str]) -> Stage:
        if name == "build" and self.engine_given:
            return Stage(name, False, "the engine was given", needed=False)
        if not (used or name in self.settings.require):
            return Stage(name, False, "no selected check needs it")
        try:
            return Stage(name, True, describe())
        except (Skip, Interrupted, RuntimeError) as reason:
            return Stage(name, False, str(reason))

    def _reference_detail(self) -> str:
        if self.model is None:
            raise Skip("no model was given")
        survey = self.model.survey
        batches = dict.fromkeys(str(run.batch) for run in survey.runs if run.batch)
        detail = f"onnxruntime at batch {', '.join(batches)}" if batches else "onnxruntime"
        operators = ", ".join(dict.fromkeys(node.op for node in survey.foreign))
        return f"{detail}, up to {operators}, which it cannot run" if operators else detail

    def _build_detail(self) -> str:
        if self.model is None:
            raise Skip("no model was given")
        build, release = self.model.build, self.model.backend.release
        if build.outcome == "parsed":
            raise Skip(f"{release} parsed the model; a build needs valid --min/opt/max-shapes")
        if not build.has_plan:
            raise Skip(
                f"{release} "
                f"{'rejected' if build.outcome == 'rejected' else 'could not build'} the model"
            )
        notes = [
            ", standing in for the release you deploy" * self.model.stand_in,
            ", in the model's own precision, as it has no FP16 flag"
            * (self.settings.fp16 and not build.fp16),
            " (cached)" * (build.outcome == "cached"),
        ]
        return f"{release}{''.join(notes)}"

    def _engine_detail(self) -> str:
        runs, backend = self.engine.runs, self.engine.backend
        return f"{len(runs)} runs under {backend.release} on {backend.gpu}"

    def _assumptions(self) -> Iterator[str]:
        model, engine = self.model, self.engine
        if model and (inputs := _optional(lambda: model.inputs)):
            yield from inputs.assumptions
        if (
            model
            and not self.engine_given
            and not self.settings.profiles
            and (flags := _optional(model.shape_flags))
        ):
            yield f"profile {flags}"
        if model and was_used(model, "row_study") and (study := _optional(lambda: model.row_study)):
            yield from study.notes
        if was_used(engine, "results") and _optional(lambda: bool(engine.results)):
            if tolerance := _optional(lambda: engine.tolerance):
                yield (
                    f"tolerance {tolerance.name}: atol {tolerance.atol:g}, rtol {tolerance.rtol:g}"
                )
            elif engine.inputs.batched:
                yield f"the batch is axis {self.settings.batch_axis or 0}; the data is random"

    def _describe(self) -> Subject:
        model, engine, everything = self.model, self.engine, not self.settings.select
        stages = (
            self._stage(
                "reference",
                everything or model is None or was_used(model, "_inputs"),
                self._reference_detail,
            ),
            self._stage(
                "build", everything or model is None or was_used(model, "build"), self._build_detail
            ),
            self._stage(
                "engine-run", everything or was_used(engine, "results"), self._engine_detail
            ),
        )
        hashes = (model and _optional(lambda: model.hashes)) or {}
        return Subject(
            self.file,
            "model" if model else "engine",
            hashes | ({engine.file: sha256(engine.path)} if engine.path else {}),
            stages,
            assumptions=tuple(self._assumptions()),
            interface=_optional(lambda: self.interface),
            reference_runs=model.runs if model and stages[0].ran else (),
            engine_runs=engine.runs if stages[2].ran else (),
        )


def _buffers(interface: Interface, runs: tuple[Run, ...]) -> Iterator[Buffer]:
    """Each tensor at each profile's largest shapes. Outputs have the shapes that were seen."""
    for index, profile in enumerate(interface.profiles or ({},)):
        largest = {name: each.max for name, each in profile.items()}
        run = next((r for r in runs if largest.items() <= r.inputs.items()), None)
        shapes = largest | (
            run.inputs | {o.name: o.shape for o in run.outputs if o.shape is not None}
            if run
            else {}
        )
        for slot, tensor in enumerate(interface.tensors):
            shape = shapes.get(tensor.name)
            size = None if shape is None else math.prod(shape) * item_bytes(tensor.dtype)
            yield Buffer(index, index * len(interface.tensors) + slot, tensor.name, shape, size)
