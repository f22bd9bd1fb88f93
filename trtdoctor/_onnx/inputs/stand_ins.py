"""Generated numbers in place of a user's weights and data, so that a model can be shared."""

from __future__ import annotations

import math

import numpy as np
from onnx import GraphProto, numpy_helper

from trtdoctor._onnx.file import graphs
from trtdoctor._onnx.file.model_file import ModelFile

from .samples import Array

# A longer list of integers is a table, not a shape or a few indices.
_MOST_STRUCTURAL = 64


def generated_like(data: Array, random: np.random.Generator) -> Array:
    """Only the mean, the spread and the sign carry over, to two digits. A mask stays a mask."""
    values = data.astype(np.float64)
    levels = np.unique(values)
    if data.dtype.kind in "biu" and len(levels) > 2:
        return np.asarray(random.integers(levels[0], levels[-1] + 1, data.shape), data.dtype)
    if len(levels) <= 2 and (0 in levels or data.dtype.kind in "biu"):
        return np.asarray(random.choice(levels, data.shape), data.dtype) if data.size else data
    ordinary = values[np.abs(values) < 1e30]
    mean, spread = (float(f"{f(ordinary):.2g}") if ordinary.size else 0 for f in (np.mean, np.std))
    made = mean + spread * random.standard_normal(data.shape)
    with np.errstate(over="ignore"):
        return np.asarray(np.abs(made) if (values >= 0).all() else made, data.dtype)


def replace_weights(model: ModelFile, graph: GraphProto, random: np.random.Generator) -> None:
    """`graph` is a copy. Single numbers, shapes, scales and short lists of indices stay."""
    nodes = list(graphs.all_nodes(graph))
    sizes = {node.input[position] for node in nodes for position in graphs.sizing_inputs(node)}
    named = [(t.name, t) for each in graphs.all_graphs(graph) for t in each.initializer]
    named += [(n.output[0], a.t) for n in nodes for a in n.attribute if a.HasField("t")]
    for name, tensor in named:
        count, kind = math.prod(tensor.dims), graphs.dtype_name(tensor.data_type)
        is_index = kind in ("int32", "int64") and count <= _MOST_STRUCTURAL
        if count > 1 and name not in sizes and not is_index and kind != "string":
            made = generated_like(model.array(tensor), random)
            tensor.CopyFrom(numpy_helper.from_array(made, tensor.name))
