"""Runs a loaded engine through the named API, which 8.5 to 11 and TensorRT-RTX share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtdoctor._cuda.child import CudaError, Driver
from trtdoctor._onnx.inputs.samples import Array
from trtdoctor._records.engine import FailedStep
from trtdoctor._records.errors import Skip
from trtdoctor._records.result import Interface, Shape

from .adapter import Adapter


class StepFailed(Exception):
    def __init__(self, step: FailedStep, message: str) -> None:
        super().__init__(message)
        self.step = step


class Executor:
    def __init__(self, adapter: Adapter, engine: Any, interface: Interface) -> None:
        self._adapter, self._trt, self._engine, self.interface = (
            adapter,
            adapter.trt,
            engine,
            interface,
        )
        for tensor in interface.tensors:
            linear = engine.get_tensor_format(tensor.name) == self._trt.TensorFormat.LINEAR
            if not linear or tensor.dtype not in np.sctypeDict:
                raise Skip(f'"{tensor.name}" is not a linear tensor of a type that numpy has')
        self._driver = Driver()
        self._stream = self._driver.open_stream()
        self._context: Any = None
        self._used_allocator = False
        self._pointers: dict[str, int] = {}
        self._least: dict[str, int] = {}
        self._reported: dict[str, Shape] = {}
        self._allocator = self._make_allocator()
        # Less those that turn out to depend on the data.
        self.moving_axes = {
            tensor.name: [axis for axis, size in enumerate(tensor.shape or ()) if size == "?"]
            for tensor in interface.outputs
        }

    def _require(self, succeeded: bool, step: FailedStep, otherwise: str) -> None:
        """TensorRT can log an error and still return success, so both are read."""
        errors = self._adapter.take_errors()
        if errors or not succeeded:
            raise StepFailed(step, errors[0] if errors else otherwise)

    def _on_host(self, name: str) -> bool:
        return bool(self._engine.get_tensor_location(name) == self._trt.TensorLocation.HOST)

    def _allocate(self, name: str, size: int) -> int:
        if name in self._pointers:
            self._driver.free(self._pointers.pop(name))
        self._pointers[name] = self._driver.allocate(max(size, self._least.get(name, 0)))
        return self._pointers[name]

    def _make_allocator(self) -> Any:
        """For outputs whose size is known only once the engine has run."""
        trt, allocate, reported = self._trt, self._allocate, self._reported

        class Allocator(trt.IOutputAllocator):  # type: ignore[name-defined,misc]
            def __init__(self) -> None:
                trt.IOutputAllocator.__init__(self)

            def reallocate_output(self, name: str, memory: int, size: int, *_: int) -> int:
                with contextlib.suppress(CudaError):
                    return allocate(name, size)
                return 0

            reallocate_output_async = reallocate_output

            def notify_shape(self, name: str, shape: Any) -> None:
                reported[name] = tuple(shape)

        return Allocator()

    def _bind_inputs(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Returns the host arrays, which must outlive the run."""
        arrays = []
        for tensor in self.interface.inputs:
            if feeds[tensor.name].dtype.kind == "f" and "float" not in tensor.dtype:
                raise Skip(f'"{tensor.name}" is {tensor.dtype}, on a scale that is not known here')
            data = np.array(feeds[tensor.name], tensor.dtype, order="C")
            arrays.append(data)
            if tensor.dynamic:
                accepted = self._context.set_input_shape(tensor.name, data.shape)
                self._require(accepted, "input-shape", f'the shape of "{tensor.name}" was refused')
            address = data.ctypes.data
            if not self._on_host(tensor.name):
                address = self._allocate(tensor.name, data.nbytes)
                self._driver.upload(address, data.ctypes.data, data.nbytes)
            self._context.set_tensor_address(tensor.name, address)
        return arrays

    def _bind_outputs(self) -> dict[str, Array]:
        """Returns the outputs that TensorRT writes straight to the host."""
        on_host = {}
        for tensor in self.interface.outputs:
            name, shape = tensor.name, self._output_shape(tensor.name)
            if any(size < 0 for size in shape):
                self._used_allocator, self.moving_axes[name] = True, []
                if self._adapter.backend.release.api < (10, 0):
                    # 8.5 gives this size, and asks the allocator for it, in elements.
                    count = self._context.get_max_output_size(name)
                    self._least[name] = count * np.dtype(tensor.dtype).itemsize
                self._context.set_output_allocator(name, self._allocator)
                continue
            self._reported[name] = shape
            if self._on_host(name):
                on_host[name] = np.empty(shape, tensor.dtype)
                address = on_host[name].ctypes.data
            else:
                address = self._allocate(name, math.prod(shape) * np.dtype(tensor.dtype).itemsize)
            self._context.set_tensor_address(name, address)
        return on_host

    def _output_shape(self, name: str) -> Shape:
        # `infer_shapes` would say more, but under 8.5 it crashes on a shape that the network
        # refuses.
        shape = self._context.get_tensor_shape(name)
        if errors := self._adapter.take_errors():
            raise StepFailed(
                "unset" if "specified" in errors[0].lower() else "output-shape", errors[0]
            )
        return tuple(shape)

    def _ready_context(self) -> Any:
        """Never more than one is alive: a second that takes a held profile ends the process."""
        # After a run with a data-dependent output, 8.5 reports that run's shape for the next one.
        if self._used_allocator:
            self._context, self._used_allocator = None, False
        self._adapter.take_log()
        if self._context is None:
            self._context = self._engine.create_execution_context()
            self._require(
                self._context is not None, "execute", "no execution context could be made"
            )
        return self._context

    def free(self) -> None:
        self._context = self._engine = None
        while self._pointers:
            self._driver.free(self._pointers.popitem()[1])

    def run(self, profile: int, feeds: Mapping[str, Array]) -> dict[str, Array]:
        context = self._ready_context()
        self._reported.clear()
        try:
            if context.active_optimization_profile != profile:
                selected = context.set_optimization_profile_async(profile, self._stream)
                self._require(selected, "profile", f"profile {profile} was refused")
            _alive = self._bind_inputs(feeds)
            outputs = self._bind_outputs()
            self._driver.synchronize()
            self._require(
                context.execute_async_v3(self._stream), "execute", "enqueueV3 returned false"
            )
            self._driver.synchronize()
            for tensor in self.interface.outputs:
                known = tensor.name in self._reported
                self._require(known, "unresolved", f'the shape of "{tensor.name}" still holds -1')
                if tensor.name not in outputs:
                    data = outputs[tensor.name] = np.empty(
                        self._reported[tensor.name], tensor.dtype
                    )
                    if data.size:
                        self._driver.download(
                            data.ctypes.data, self._pointers[tensor.name], data.nbytes
                        )
        except CudaError as error:
            if "OUT_OF_MEMORY" in str(error):
                raise Skip(f"the GPU has too little free memory: {error}") from None
            raise StepFailed("execute", str(error)) from None
        except StepFailed as failure:
            shape_inputs = [t.name for t in self.interface.inputs if self._on_host(t.name)]
            if shape_inputs and failure.step in ("output-shape", "unset"):
                raise Skip(
                    f'"{shape_inputs[0]}" holds a shape: give its values with --opt-shapes'
                ) from None
            raise
        return outputs
