"""Runs single nodes. Nodes that differ only in names and weights share a session."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from trtdoctor._onnx.file import graphs
from trtdoctor._onnx.file.model_file import ModelFile

from .runtime import RunError, Session

# Each session owns its thread pool, so only the operators that dominate a run get one.
_HEAVY = frozenset(
    {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU"}
)
_HEAVY_THREADS = min(4, os.cpu_count() or 1)


class Untraceable(Exception):
    """The node cannot be run on its own. That says nothing about the model."""


def is_plain(element_type: int) -> bool:
    """Whether numpy and onnxruntime can exchange this type: all up to double and uint64 can."""
    return TensorProto.FLOAT <= element_type <= TensorProto.UINT64


def _type_of(data: Any) -> tuple[bool, int]:
    sample = (data[0] if data else np.float32(0)) if isinstance(data, list) else data
    if not isinstance(sample, np.ndarray | np.generic):
        raise Untraceable
    return isinstance(data, list), helper.np_dtype_to_tensor_dtype(sample.dtype)


class Kernels:
    def __init__(self, model: ModelFile, loop_seconds: float | None) -> None:
        self._model, self._loop_seconds = model, loop_seconds
        self._sessions: dict[tuple[Any, ...], Session | None] = {}

    def run(self, node: NodeProto, data: Mapping[str, Any]) -> list[Any]:
        # Bodies refer to outer values by name, so their names must stay.
        keep_names = bool(graphs.bodies(node))
        names = {name: name if keep_names else f"i{index}" for index, name in enumerate(data)}
        embedded = {name: each for name, each in data.items() if isinstance(each, TensorProto)}
        feeds = {names[name]: each for name, each in data.items() if name not in embedded}
        inputs = [names.get(name, "") for name in node.input]
        outputs = [name and f"trtdoctor.o{index}" for index, name in enumerate(node.output)]
        types = {name: _type_of(each) for name, each in feeds.items()}
        key = (
            node.domain, node.op_type, *inputs, *outputs, *types.values(), *embedded,
            *(item.SerializeToString() for item in node.attribute),
        )  # fmt: skip
        if key not in self._sessions:
            single = helper.make_node(
                node.op_type, inputs, outputs, "trtdoctor.node", domain=node.domain
            )
            single.attribute.extend(node.attribute)
            weights = {names[name]: tensor for name, tensor in embedded.items()}
            self._sessions[key] = self._open(single, types, weights)
        session = self._sessions[key]
        if session is None:
            raise Untraceable
        try:
            results = session.run(feeds)
        except RunError as error:
            if error.node is None or error.out_of_memory:
                raise Untraceable from None
            raise
        return [results.get(name) for name in outputs]

    def _open(
        self, node: NodeProto, types: dict[str, tuple[bool, int]], weights: dict[str, TensorProto]
    ) -> Session | None:
        inputs = [
            (helper.make_tensor_sequence_value_info if sequence else helper.make_tensor_value_info)(
                name, kind, None
            )
            for name, (sequence, kind) in types.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "node", inputs, outputs, list(weights.values()))
        for name, tensor in zip(weights, graph.initializer, strict=True):
            tensor.name = name
        threads = _HEAVY_THREADS if node.op_type in _HEAVY else 1
        try:
            return Session(self._model, graph, threads=threads, loop_seconds=self._loop_seconds)
        except RunError:
            return None
