"""Asks TensorRT's own parser which nodes it refuses."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import onnx

from trtdoctor._onnx.file import graphs
from trtdoctor._onnx.file.model_file import ModelFile
from trtdoctor._records.engine import Rejection

from .adapter import Adapter

_MOST_ROUNDS = 12


def _rejection(model: ModelFile, node: onnx.NodeProto | None, error: Any, log: str) -> Rejection:
    reason = " ".join(error.desc().split())
    quoted = re.search(r'&& "(.+)"', reason)
    reason = quoted[1] if quoted else reason.removeprefix("Assertion failed: ")
    plugin = "FallbackPlugin" in error.func() or "Plugin not found" in reason
    if reason == "false" or (
        plugin
        and node is not None
        and node.domain in ("", "ai.onnx")
        and onnx.defs.has(node.op_type)
    ):
        reason, plugin = "the operator is not implemented", False
    elif reason.startswith("Invalid Node") and log:
        reason = log
    invalid = (
        not plugin
        and not re.search("UNSUPPORTED", str(error.code()))
        and not re.search("(?i)support|implemented|must be", reason)
    )
    return Rejection(model.describe(node) if node else None, reason[:400], plugin, invalid)


def _without(
    graph: onnx.GraphProto, refused: set[str], types: dict[str, onnx.ValueInfoProto]
) -> None:
    """Turns refused nodes into inputs where their types are known, else drops what follows them."""
    lost: set[str] = set()
    for node in list(graph.node):
        if not lost.isdisjoint(graphs.needs(node)) or any(
            n.name in refused for n in graphs.with_inner(node)
        ):
            for name in filter(None, node.output):
                if name in types and types[name].type.tensor_type.HasField("shape"):
                    graph.input.append(types[name])
                else:
                    lost.add(name)
            graph.node.remove(node)
    graph.ClearField("output")
    graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in graph.node[-1:])


def all_rejections(adapter: Adapter, path: Path) -> tuple[Rejection, ...]:
    """The parser stops early, so each refused node is cut out and the rest is parsed again."""
    model = ModelFile(path)
    proto = onnx.ModelProto.FromString(model.proto.SerializeToString())
    model.relocate(proto.graph)
    found: list[Rejection] = []
    for round_number in range(_MOST_ROUNDS):
        _network, parser = adapter.new_parser()
        adapter.take_log()
        if not proto.graph.node or parser.parse(
            proto.SerializeToString(), str(model.folder / "model.onnx")
        ):
            break
        log = next(iter(adapter.take_errors()), "")
        refused = set()
        for error in map(parser.get_error, range(parser.num_errors)):
            node = model.nodes.get(error.node_name()) if hasattr(error, "node_name") else None
            if node is None and 0 <= error.node() < len(proto.graph.node):
                node = model.nodes[proto.graph.node[error.node()].name]
            rejection = _rejection(model, node, error, log)
            # Stand-in inputs lose static sizes, which can make a later, innocent node look invalid.
            if rejection not in found and not (
                round_number and (rejection.invalid or node is None)
            ):
                found.append(rejection)
            refused.update([node.name] if node else [])
        if not refused:
            break
        _without(proto.graph, refused, model.declared)
    order = {name: index for index, node in enumerate(model.nodes.values()) for name in node.output}
    return tuple(
        sorted(found, key=lambda each: order.get(each.node.outputs[0], 0) if each.node else 0)
    )
