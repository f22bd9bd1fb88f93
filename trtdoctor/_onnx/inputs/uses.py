"""What the graph does with an input tells what it must hold."""

from __future__ import annotations

from trtdoctor._onnx.file import graphs
from trtdoctor._onnx.file.model_file import ModelFile

_KEEPS_VALUES = frozenset(
    {"Cast", "Reshape", "Unsqueeze", "Squeeze", "Identity", "Flatten", "Transpose", "Slice",
     "Split", "Expand", "Gather"}
)  # fmt: skip


def _origins(model: ModelFile) -> dict[str, str]:
    """For each tensor that holds nothing but values of one input, that input."""
    origins = {tensor.name: tensor.name for tensor in model.interface.inputs}
    for node in model.graph.node:
        if node.op_type in _KEEPS_VALUES and node.input and node.input[0] in origins:
            origins |= dict.fromkeys(node.output, origins[node.input[0]])
    return origins


def embedding_tables(model: ModelFile) -> dict[str, int]:
    """For each input that indexes a constant table, the rows of the smallest such table."""
    origins = _origins(model)
    rows: dict[str, int] = {}
    for node in model.graph.node:
        if (
            node.op_type == "Gather"
            and node.input[1] in origins
            and node.input[0] in model.constants
        ):
            dims = model.constants[node.input[0]].dims
            count, name = dims[graphs.attribute(node, "axis", 0)], origins[node.input[1]]
            rows[name] = min(count, rows.get(name, count))
    return rows


def box_inputs(model: ModelFile) -> set[str]:
    """The inputs whose values a non-maximum suppression takes for boxes."""
    origins = _origins(model)
    boxes = (name for node in model.graph.node if graphs.is_nms(node) for name in node.input[:1])
    return {origins[name] for name in boxes if name in origins}
