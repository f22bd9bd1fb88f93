"""Finds the node behind which rows stop being what their samples give alone."""

from __future__ import annotations

from collections.abc import Sequence

from trtdoctor._records.engine import Alone, BuildRequest
from trtdoctor._records.model import Culprit, Departure, Node
from trtdoctor._records.result import Probe

from .bench import MOST_MARKS, Bench, why_no_run
from .sketch import sketch


def locate_by_rows(
    bench: Bench,
    request: BuildRequest,
    feeds: bytes,
    alone: Alone,
    nodes: Sequence[Node],
    foreign: Sequence[Node],
) -> Departure:
    """`alone` names the wrong outputs, which lie behind the `foreign` ones of `nodes`."""
    reached, behind = {name for node in foreign for name in node.outputs}, []
    for node in nodes:
        if not node.scope.startswith("in the") and (node in foreign or reached & {*node.inputs}):
            reached.update(node.outputs)
            behind.append(node)
    watched = behind if len(behind) <= MOST_MARKS // 2 else foreign[: MOST_MARKS // 2]
    touched = (
        n for node in watched for n in (*node.inputs, *node.outputs) if n not in node.constants
    )
    marks = list(dict.fromkeys(filter(None, touched)))
    purpose = f"with {len(marks)} tensors marked as outputs"
    everything = alone._replace(outputs=[*dict.fromkeys([*marks, *alone.outputs])])
    attempt = bench.attempt(purpose, request._replace(marks=marks), feeds, everything)
    found = Departure(tuple(alone.outputs), builds=bench.builds)
    if attempt.executed is None or why_no_run(attempt):
        return found._replace(steps=(f"{purpose}, it {why_no_run(attempt)}",))
    compared = {each.name: each for each in attempt.executed.against_alone}
    wrong = {name for name, each in compared.items() if each.wrong}
    if wrong.isdisjoint(alone.outputs):
        return found._replace(steps=(f"{purpose}, the fault vanishes",))
    found = found._replace(steps=(f"{purpose}, it is still wrong",))
    culprit = next((node for node in watched if wrong & {*node.outputs}), None)
    if culprit is None or wrong & {*culprit.inputs}:
        return found
    rows = next(compared[name].wrong_rows for name in culprit.outputs if name in wrong)
    action = (
        f"is wrong in row {', '.join(str(row.row) for row in rows)}, though its inputs are right"
    )
    probes = (
        Probe(
            node.name,
            round(index / max(len(nodes) - 1, 1), 4),
            max(10.0 if row.non_finite else row.relative for row in compared[node.outputs[0]].rows),
            node == culprit,
        )
        for index, node in enumerate(nodes)
        if node.outputs[0] in compared
    )
    return found._replace(
        culprit=Culprit(culprit, action, sketch(culprit, attempt.executed.shapes)),
        cause="plugin" if culprit in foreign else "unknown",
        pinned_down=True,
        probes=tuple(probes),
    )
