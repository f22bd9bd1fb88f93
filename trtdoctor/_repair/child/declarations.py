"""The shapes that a model file declares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onnx import ModelProto

from trtdoctor._onnx.analyses.growth import growth
from trtdoctor._onnx.file import graphs
from trtdoctor._onnx.file.model_file import ModelFile
from trtdoctor._onnx.inputs.samples import role_of
from trtdoctor._records.result import Shape, Tensor


def static_batch_axes(
    model: ModelFile, tensors: tuple[Tensor, ...], axis: int
) -> tuple[int, dict[str, int]]:
    """The fixed batch size, and the axis that holds it in each input that is not yet dynamic."""
    fixed = [
        t
        for t in tensors
        if t.batch_axis is None
        and t.shape
        and len(t.shape) > axis
        and isinstance(t.shape[axis], int)
    ]
    if not fixed:
        return 0, {}
    states = {
        name
        for node in model.nodes.values()
        if node.op_type in graphs.RECURRENT
        for name in node.input[5:7]
    }
    lead = min(fixed, key=lambda tensor: (tensor.name in states, len(tensor.shape or ()) < 2))
    size, axes = int((lead.shape or ())[axis]), {}
    for tensor in fixed:
        shape, place = tensor.shape or (), 1 if tensor.name in states else axis
        # A lone number beside a batch of one is more likely a setting than a value for each sample.
        is_setting = shape == (1,) and tensor is not lead and role_of(tensor, None) != "lengths"
        if shape[place] == size and not is_setting:
            axes[tensor.name] = place
    return size, axes


def open_inputs(proto: ModelProto, axes: Mapping[str, int], symbol: str) -> Iterator[str]:
    for value in proto.graph.input:
        if value.name in axes:
            value.type.tensor_type.shape.dim[axes[value.name]].dim_param = symbol
            yield f'input "{value.name}": axis {axes[value.name]} becomes "{symbol}"'


def declare_outputs(
    proto: ModelProto, shapes: Mapping[str, Mapping[int, Shape]], symbol: str
) -> Iterator[str]:
    """Corrects what the runs contradict, and leaves the other axes as they were declared."""
    for value in (each for each in proto.graph.output if each.name in shapes):
        before, seen = graphs.describe_value(value).shape, list(shapes[value.name].values())
        dims, grows = value.type.tensor_type.shape.dim, growth(shapes[value.name])
        if before is None:
            continue
        if len(before) != len(seen[0]):
            del dims[:]
            for size in seen[0]:
                dims.add(dim_value=size)
        for axis, dim in enumerate(dims):
            sizes = {shape[axis] for shape in seen}
            if len(sizes) > 1 and dim.HasField("dim_value"):
                dim.dim_param = symbol if grows == ("rows", axis) else f"{value.name}_{axis}"
            elif len(sizes) == 1 and (
                dim.dim_param == symbol
                or (dim.HasField("dim_value") and dim.dim_value not in sizes)
            ):
                dim.dim_value = sizes.pop()
        if (after := graphs.describe_value(value).shape) != before:
            yield (
                f'output "{value.name}": '
                f"the declared shape {list(before)} becomes {list(after or ())}"
            )
