"""The neighbourhood of a node, as a walk saw it."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import NodeProto

from trtdoctor._onnx.execute.stepper import Stepper, Traced
from trtdoctor._onnx.file.model_file import ModelFile
from trtdoctor._records.result import Drawing, Edge

_DEPTH = 2
_BREADTH = 2


def _label(value: Traced, lane: int) -> str:
    small, shape = value.small[lane], value.shapes[lane]
    if shape is None:
        return "fails"
    # Integer constants are shapes and indices; weights and input data never leave the machine.
    if value.constant and small is not None and small.dtype.name == "int64" and small.size <= 8:
        return f"= {small.tolist()}"
    return "(" + ", ".join(map(str, shape)) + ")"


def draw(
    model: ModelFile, stepper: Stepper, culprit: NodeProto, legend: Mapping[int, str]
) -> Drawing:
    """`legend` names the lanes whose shapes label the edges."""
    made: dict[str, Traced] = {}
    readers: dict[str, list[str]] = {}
    for value in stepper.values:
        if value.node is not None and value.node.name not in made:
            made[value.node.name] = value
            for source in value.inputs:
                if source and source.node is not None:
                    readers.setdefault(source.node.name, []).append(value.node.name)

    def makers(name: str) -> list[str]:
        sources = [s for s in made[name].inputs if s and not s.constant]
        sources.sort(key=lambda source: not source.floating)
        return [source.node.name for source in sources if source.node is not None]

    chosen = {culprit.name}
    for neighbours in (makers, lambda name: readers.get(name, [])):
        ring = [culprit.name]
        for _ in range(_DEPTH):
            ring = list(dict.fromkeys(near for name in ring for near in neighbours(name)))[
                :_BREADTH
            ]
            chosen.update(ring)
    names = sorted(chosen, key=lambda name: made[name].order)
    index = {name: position for position, name in enumerate(names)}

    def edge(value: Traced, target: int | None) -> Edge:
        source = index.get(value.node.name) if value.node is not None else None
        return Edge(value.name, source, target, tuple(_label(value, lane) for lane in legend))

    edges = []
    for name in names:
        sources = list(dict.fromkeys(source for source in made[name].inputs if source))
        inner = [s for s in sources if s.node is not None and s.node.name in index]
        outer = [
            s
            for s in sources
            if s not in inner and (name == culprit.name or not (inner or s.constant))
        ]
        edges += [
            edge(source, index[name])
            for source in inner + outer[: 3 if name == culprit.name else 1]
        ]
    feeding = {each.source for each in edges}
    edges += [edge(made[name], None) for name in names if index[name] not in feeding]
    nodes = [model.describe(model.nodes[name]) for name in names]
    return Drawing(
        tuple(node.name for node in nodes),
        tuple(node.op for node in nodes),
        index[culprit.name],
        tuple(edges),
        tuple(legend.values()),
    )
