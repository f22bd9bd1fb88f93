"""The TensorRT process's side of `Model` and `Engine`."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trtdoctor._onnx.analyses.rows import difference
from trtdoctor._onnx.inputs.given_data import load_given
from trtdoctor._onnx.inputs.samples import Array, Sampler
from trtdoctor._options.settings import Settings
from trtdoctor._records.engine import Backend, Build, Executed, Loaded
from trtdoctor._records.errors import Skip
from trtdoctor._records.lazy import once
from trtdoctor._records.result import Profile, Shape, Tensor

from .adapter import Adapter
from .building import BuildRequest, build
from .execution import Executor, StepFailed, describe_engine

if TYPE_CHECKING:
    from trtdoctor._records.result import Interface

# The same kernels on the same shapes agree far more closely than this.
_MIXING = 1e-2


class TensorRTService:
    def __init__(self, modules: Sequence[str], settings: Settings) -> None:
        self._modules, self._settings = modules, settings
        self._plan = b""
        self._loaded: tuple[Any, Any, Interface] | None = None

    @once
    def _adapter(self) -> Adapter:
        return Adapter(self._modules, self._settings.plugins)

    def backend(self) -> Backend:
        return self._adapter.backend

    def build(
        self,
        path: bytes,
        hashes: tuple[str, ...],
        profiles: Sequence[Profile] | None,
        values: Mapping[str, Shape],
    ) -> Build:
        request = BuildRequest(Path(os.fsdecode(path)), hashes, profiles, values)
        try:
            result, self._plan = build(self._adapter, request, self._settings)
        except TypeError as error:
            # The bindings report a builder that cannot start as a failed constructor.
            if "nullptr" not in str(error):
                raise
            raise Skip(f"TensorRT cannot start: {' '.join(self._adapter.take_log())}") from None
        return result

    def load(self, path: bytes | None, offset: int) -> Loaded:
        """Loads the plan at `path`, or else the one that was just built."""
        if path is not None:
            with open(path, "rb") as file:
                file.seek(offset)
                self._plan = file.read()
        adapter = self._adapter
        adapter.take_log()
        try:
            runtime = adapter.trt.Runtime(adapter.logger)
        except TypeError:
            return Loaded(None, adapter.take_log())
        if hasattr(runtime, "engine_host_code_allowed"):
            runtime.engine_host_code_allowed = self._settings.allow_host_code
        engine, self._plan = runtime.deserialize_cuda_engine(self._plan), b""
        if engine is None:
            return Loaded(None, adapter.take_log())
        log = adapter.take_log()
        if adapter.backend.release.api < (10, 0) and engine.has_implicit_batch_dimension:
            raise Skip("the engine has an implicit batch, which the named API cannot run")
        # The runtime must outlive the engine.
        self._loaded = (runtime, engine, describe_engine(adapter.trt, engine))
        return Loaded(self._loaded[2], log)

    @once
    def _executor(self) -> Executor:
        if self._loaded is None:
            raise Skip("the engine was lost when TensorRT crashed")
        return Executor(self._adapter, *self._loaded[1:])

    def run(self, profile: int, feeds: bytes) -> Executed:
        try:
            outputs = self._executor.run(profile, pickle.loads(feeds))
        except StepFailed as failure:
            return Executed({}, failed_step=failure.step, error=str(failure))
        return Executed({name: data.shape for name, data in outputs.items()}, pickle.dumps(outputs))

    def run_alone(
        self, profile: int, tensors: Sequence[Tensor], shapes: dict[str, Shape], batch: int | None
    ) -> Executed:
        """Runs on generated data. With no model, rows are compared with each other."""
        sampler = Sampler(self._settings.seed, given=load_given(self._settings.inputs, tensors))

        def run(samples: list[int] | None = None) -> dict[str, Array]:
            return self._executor.run(profile, sampler.feeds(tensors, shapes, samples=samples))

        try:
            outputs = run()
            mixed = []
            if batch and 1 < batch <= 4:
                again, swapped = run(), run([0, *range(batch + 1, 2 * batch)])
                mixed = [
                    name
                    for name, data in outputs.items()
                    if data.shape[:1] == (batch,)
                    and data.dtype.kind == "f"
                    and batch not in data.shape[1:]
                    and data.shape == swapped[name].shape == again[name].shape
                    and difference(again[name][0], data[0]) < _MIXING / 10
                    and difference(swapped[name][0], data[0]) > _MIXING
                ]
        except StepFailed as failure:
            return Executed({}, failed_step=failure.step, error=str(failure))
        non_finite = [
            n for n, data in outputs.items() if data.dtype.kind == "f" and np.isnan(data).any()
        ]
        shown = {name: data.shape for name, data in outputs.items()}
        return Executed(shown, mixed=tuple(mixed), non_finite=tuple(non_finite))
