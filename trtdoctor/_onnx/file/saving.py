"""Writes a model with its weights where the original had them: inside it, or beside it."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path

import onnx

from . import graphs
from .model_file import ModelFile, external_entry
from .skeleton import IN_PLACE

_BLOCK = 16 << 20
_PAGE = 4096


def data_file_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def save(proto: onnx.ModelProto, original: ModelFile, path: Path) -> None:
    """`proto` is an edited copy of `original`'s, and is used up."""
    # Nodes that came out of functions keep the unique names that they were given.
    for node in graphs.all_nodes(proto.graph):
        if not original.came_from_function(node):
            node.name = original.original_names.get(node.name, node.name)
    with contextlib.ExitStack() as stack:
        data = None
        for tensor in graphs.all_tensors(proto.graph):
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                continue
            entry = external_entry(tensor)
            size = (
                int(entry.get("length", 0))
                or math.prod(tensor.dims)
                * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            )
            tensor.ClearField("external_data")
            with original.data_files[entry["location"]].open("rb") as source:
                source.seek(int(entry.get("offset", 0)))
                if entry["location"] == IN_PLACE:
                    tensor.ClearField("data_location")
                    tensor.raw_data = source.read(size)
                    continue
                data = data or stack.enter_context(data_file_of(path).open("wb"))
                data.write(bytes(-data.tell() % _PAGE))
                for key, value in (
                    ("location", data_file_of(path).name),
                    ("offset", data.tell()),
                    ("length", size),
                ):
                    tensor.external_data.add(key=key, value=str(value))
                for start in range(0, size, _BLOCK):
                    data.write(source.read(min(_BLOCK, size - start)))
    path.write_bytes(proto.SerializeToString())
