"""Writes the two example models: python examples/make_models.py"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


def detector(rows: int) -> onnx.ModelProto:
    """A tiny detection head. `rows` is the first entry of its Reshape: 1 bakes the batch in."""
    weights = np.random.default_rng(0).standard_normal((6, 3, 4, 4), np.float32) / 7
    nodes = [
        helper.make_node("Conv", ["images", "weight"], ["conv"], "/backbone/Conv", strides=[4, 4]),
        helper.make_node("Transpose", ["conv"], ["cells"], "/head/Transpose", perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["cells", "target"], ["boxes"], "/head/Reshape"),
        helper.make_node("Sigmoid", ["boxes"], ["dets"], "/head/Sigmoid"),
    ]
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["batch", 3, 32, 32])],
        [helper.make_tensor_value_info("dets", onnx.TensorProto.FLOAT, ["batch", 64, 6])],
        [
            numpy_helper.from_array(weights, "weight"),
            numpy_helper.from_array(np.array([rows, -1, 6], np.int64), "target"),
        ],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


if __name__ == "__main__":
    onnx.save(detector(rows=1), Path(__file__).with_name("frozen.onnx"))
    onnx.save(detector(rows=0), Path(__file__).with_name("sound.onnx"))
