"""Finds the faults that other faults hide, so that a baseline cannot cover one that it never saw.

A node that crashes above batch 1 keeps any rows from being compared, and one that mixes or drops
them spoils all that follows. So the model runs again with those nodes given one row at a time.
"""

from __future__ import annotations

import math

import numpy as np

from trtdoctor._onnx.execute.by_rows import ByRows
from trtdoctor._onnx.execute.runtime import RunError
from trtdoctor._onnx.file import graphs
from trtdoctor._records.errors import NotApplicable, Skip
from trtdoctor._records.model import BatchFault, HiddenFaults, Mixing

from .mixing import ROUNDING
from .rows import difference
from .trial import Trial

# Each round runs the model node by node about ten times, which only a small one makes quick.
_MOST_ROUNDS = 4
_MOST_NODES = 200
_MOST_BYTES = 16 << 20


def _faults(trial: Trial) -> list[BatchFault | Mixing]:
    found: list[BatchFault | Mixing] = list(trial.batch_faults)
    try:
        return [*found, *trial.row_study.faults]
    except Skip as reason:
        if found or isinstance(reason, NotApplicable):
            return found
        raise


def _with_rows_apart(trial: Trial, culprits: set[str]) -> Trial:
    """`culprits` are the nodes' first outputs, as a name need not be unique."""
    reference = trial.reference
    nodes = {node.name for node in reference.nodes if node.output and node.output[0] in culprits}
    apart = ByRows(reference, nodes, trial.from_batch)
    sizes = [size for size in trial.batches if size <= 4]
    cured = Trial(apart, trial.sampler, trial.inputs, trial.style, sorted({1, 2, *sizes}), 1)
    try:
        before, after = trial.alone(0), cured.alone(0)
    except RunError:
        raise Skip("the model does not run on one row") from None
    for name, data in before.items():
        if isinstance(data, np.ndarray) and (
            data.shape != after[name].shape
            or difference(after[name], data) > 100 * ROUNDING.get(data.dtype.name, 0)
        ):
            raise Skip("its first axis is not the batch")
    return cured


def _is_small(trial: Trial) -> bool:
    reference, inputs = trial.reference, 4 * sum(map(math.prod, trial.inputs.shapes.values()))
    return (
        len(reference.model.nodes) <= _MOST_NODES
        and reference.model.weight_bytes + inputs <= _MOST_BYTES
    )


def hidden_faults(trial: Trial) -> HiddenFaults:
    try:
        known = _faults(trial)
    except Skip:
        known = []
    culprits = {fault.culprit.node.outputs[0] for fault in known}
    followed = any(not culprits.isdisjoint(graphs.needs(node)) for node in trial.reference.nodes)
    crashes_others = trial.failing and len(trial.reference.outputs) > 1
    if not (known and (followed or crashes_others)):
        raise NotApplicable("no fault hides any part of the model")
    first, found = known[0].culprit.node, list[BatchFault | Mixing]()
    try:
        if not _is_small(trial):
            raise Skip("that is done only in a small model")
        for _ in range(_MOST_ROUNDS):
            faults = _faults(_with_rows_apart(trial, culprits))
            if any(fault.culprit.node.outputs[0] in culprits for fault in faults):
                raise Skip("the fault stays when it is given one row at a time")
            if not faults:
                break
            found += faults
            culprits |= {fault.culprit.node.outputs[0] for fault in faults}
        else:
            raise Skip(f"only {_MOST_ROUNDS} faults in a row are looked behind")
        unexamined = ""
    except Skip as reason:
        unexamined = str(reason)
    return HiddenFaults(
        first,
        tuple(each for each in found if isinstance(each, BatchFault)),
        tuple(each for each in found if isinstance(each, Mixing)),
        unexamined,
    )
