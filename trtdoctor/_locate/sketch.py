"""A drawing of a node that onnxruntime never ran."""

from __future__ import annotations

from collections.abc import Mapping

from trtdoctor._records.model import Node
from trtdoctor._records.result import Drawing, Edge, Shape

_MOST_EDGES = 3


def sketch(node: Node, shapes: Mapping[str, Shape]) -> Drawing:
    known = {**{name: each.shape for name, each in node.constants.items()}, **shapes}

    def edges(names: tuple[str, ...], source: int | None, target: int | None) -> list[Edge]:
        return [
            Edge(name, source, target, (str(known.get(name, "")).replace(",)", ")"),))
            for name in filter(None, names[:_MOST_EDGES])
        ]

    drawn = (*edges(node.inputs, None, 0), *edges(node.outputs, 0, None))
    return Drawing((node.name,), (node.op,), 0, drawn, ("shape",))
