"""The TensorRT process's side of `Model` and `Engine`."""

from __future__ import annotations

import functools
import os
import pickle
from collections.abc import Mapping, Sequence

import numpy as np

from trtdoctor._onnx.engines.alone import against_alone, mixed_outputs
from trtdoctor._onnx.inputs.given_data import load_given
from trtdoctor._onnx.inputs.samples import Array, Sampler
from trtdoctor._options.settings import Settings
from trtdoctor._records.engine import Alone, Attempt, Backend, Build, BuildRequest, Executed, Loaded
from trtdoctor._records.errors import Skip
from trtdoctor._records.lazy import once
from trtdoctor._records.model import Case
from trtdoctor._records.result import Tensor

from .adapter import Adapter
from .building import Builder
from .execution import Executor, StepFailed
from .loading import LoadedPlan


def _execute(
    executor: Executor, profile: int, feeds: Mapping[str, Array], alone: Alone | None
) -> Executed:
    try:
        outputs = executor.run(profile, feeds)
        run = functools.partial(executor.run, profile)
        compared = against_alone(run, feeds, outputs, executor.moving_axes, alone) if alone else ()
    except StepFailed as failure:
        return Executed({}, failed_step=failure.step, error=str(failure))
    shapes = {name: data.shape for name, data in outputs.items()}
    return Executed(shapes, pickle.dumps(outputs), against_alone=compared)


class TensorRTService:
    def __init__(self, modules: Sequence[str], settings: Settings) -> None:
        self._modules, self._settings = modules, settings
        self._plan = b""
        self._loaded: LoadedPlan | None = None

    @once
    def _adapter(self) -> Adapter:
        return Adapter(self._modules, self._settings)

    @once
    def _builder(self) -> Builder:
        return Builder(self._adapter, self._settings)

    def backend(self) -> Backend:
        return self._adapter.backend

    def build(self, request: BuildRequest) -> Build:
        build, self._plan, _ = self._builder.build(request)
        return build

    def load(self, path: bytes | None, offset: int, model: bytes | None) -> Loaded:
        """Loads the plan at `path`, or else the one that was just built."""
        plan, self._plan = self._plan, b""
        if path is not None:
            with open(path, "rb") as file:
                file.seek(offset)
                plan = file.read()
        weights = os.fsdecode(model) if model else None
        self._loaded = LoadedPlan(self._adapter, plan, self._settings.allow_host_code, weights)
        return self._loaded.loaded

    @property
    def _executor(self) -> Executor:
        if self._loaded is None:
            raise Skip("the engine was lost when TensorRT crashed")
        return self._loaded.executor

    def run(self, profile: int, feeds: bytes, alone: Alone | None) -> Executed:
        return _execute(self._executor, profile, pickle.loads(feeds), alone)

    def run_unaided(
        self, profile: int, tensors: Sequence[Tensor], case: Case, alone: Alone | None
    ) -> Executed:
        """Runs on generated data. With no model, rows are compared with each other."""
        given = load_given(self._settings.inputs, tensors)
        sampler = Sampler(self._settings.seed, given=given).holding(case.values)

        def run(samples: list[int] | None) -> dict[str, Array]:
            return self._executor.run(profile, sampler.feeds(tensors, case.shapes, samples=samples))

        executed = _execute(self._executor, profile, sampler.feeds(tensors, case.shapes), alone)
        outputs = pickle.loads(executed.outputs) if executed.outputs else {}
        try:
            mixed = mixed_outputs(run, outputs, alone.size) if alone and outputs else ()
        except StepFailed as failure:
            return Executed({}, failed_step=failure.step, error=str(failure))
        non_finite = (n for n, a in outputs.items() if a.dtype.kind == "f" and np.isnan(a).any())
        return executed._replace(outputs=b"", mixed=mixed, non_finite=tuple(non_finite))

    def attempt(self, request: BuildRequest, feeds: bytes | None, alone: Alone | None) -> Attempt:
        """Builds another engine beside the first, and runs it once if there are `feeds`."""
        build, plan, layers = self._builder.build(request)
        if not (plan and feeds):
            return Attempt(build)
        loaded = LoadedPlan(self._adapter, plan, allow_host_code=False)
        executor = loaded.executor
        try:
            return Attempt(build, _execute(executor, 0, pickle.loads(feeds), alone), layers or {})
        finally:
            executor.free()
