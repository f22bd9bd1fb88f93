"""Decides whether the whole model runs on the CPU or on onnxruntime's CUDA provider."""

from __future__ import annotations

import contextlib
import functools
from typing import Literal

import onnxruntime

from trtdoctor._cuda.child import CudaError, Driver
from trtdoctor._onnx.file.model_file import ModelFile

# Starting CUDA takes a second or two, which a model wins back only if it is this heavy.
_HEAVY_BYTES = 400 << 20
_SLOW_SECONDS = 0.5


@functools.cache
def _why_no_cuda() -> str:
    try:
        if not Driver().gpus():
            return "the driver sees no GPU"
    except CudaError as error:
        return str(error)
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        return "this onnxruntime has no CUDA provider: `pip install onnxruntime-gpu`"
    # It finds the CUDA libraries that pip installed, as PyTorch's are.
    with contextlib.suppress(Exception):
        onnxruntime.preload_dlls()
    return ""


class Provider:
    """`wanted` is auto, cpu or cuda."""

    def __init__(self, model: ModelFile, wanted: str) -> None:
        self._wanted = wanted
        self._pays = wanted == "cuda" or model.weight_bytes >= _HEAVY_BYTES
        self.used: Literal["cpu", "cuda"] = "cpu"
        is_exact = model.summary.precision == "fp32"
        self.why_not = "" if is_exact else "on the GPU, it would round as an engine does"

    def note_run(self, seconds: float) -> None:
        self._pays |= seconds > _SLOW_SECONDS

    def tries_cuda(self) -> bool:
        if self._wanted == "cpu" or not self._pays:
            return False
        self.why_not = self.why_not or _why_no_cuda()
        return not self.why_not
