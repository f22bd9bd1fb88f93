"""A row of the output depends on the other samples in its batch.

Every shape is right and batch 1 is right, so nothing fails: the answers only get worse as the
batch grows. The usual causes are a softmax, mean or maximum over the wrong axis, BatchNorm left on
batch statistics, attention or an LSTM without `batch_first=True`, and a `view` where a `permute`
was needed.

trtdoctor compares each row with that sample run alone, and names the first node at which they
differ and the difference reaches an output. Random operators, rounding, ties in TopK and outputs
padded to the longest row are told apart, and pass. If the model is meant to compare its rows,
ignore this check for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtdoctor import Check, Finding, Location, Skip

from ._wording import named

if TYPE_CHECKING:
    from trtdoctor.evidence import Engine, Mixing, Model

check = Check("batch-mixing", __doc__)

_CURES = {
    (
        "Softmax",
        "LogSoftmax",
        "LpNormalization",
    ): "Normalise over the feature axis, such as `dim=-1`",
    (
        "BatchNormalization",
    ): "Call `model.eval()` before exporting, and keep `track_running_stats=True`",
    (
        "Reshape",
        "Flatten",
    ): "Bring the batch to the front with `permute` before reshaping, "
    "and undo a concatenation with `chunk`",
    (
        "MatMul",
        "Gemm",
        "Einsum",
        "Attention",
        "LSTM",
        "GRU",
        "RNN",
    ): "Check which axis this layer takes for the batch, as `batch_first=True` sets it",
    ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum", "ReduceL2"): (
        "Reduce over each sample's own axes, with `keepdim=True`. For BatchNorm, "
        "use running statistics and `model.eval()`"
    ),
}


def _finding(model: Model, fault: Mixing, *more_proof: str) -> Finding:
    node = fault.culprit.node
    cure = next(
        (text for operators, text in _CURES.items() if node.op in operators),
        "Make this step work within each sample",
    )
    return check.finding(
        named("output", fault.outputs, "depends", "depend") + " on the other samples in the batch",
        fix=f"{cure}, then export again.",
        drawing=fault.culprit.drawing,
        locations=[
            node.location(model.file, fault.culprit.action),
            *(Location("symptom", model.file, tensor=name) for name in fault.outputs),
        ],
        proof=[
            f"at batch {fault.batch}, row {fault.row} differs from the same sample alone "
            f"by {fault.difference * 100:.3g}% of its largest value",
            *more_proof,
        ],
    )


@check.on_model
def in_model(model: Model) -> Iterator[Finding]:
    return (_finding(model, fault) for fault in model.row_study.faults)


@check.on_model
def behind_another_fault(model: Model) -> Iterator[Finding]:
    hidden = model.hidden_faults
    if hidden.unexamined and not hidden.mixings:
        raise Skip(hidden.unexamined)
    how = f"that is with {hidden.behind.name} given one row at a time, as its own fault hides this"
    return (_finding(model, fault, how) for fault in hidden.mixings)


@check.on_engine
def in_engine(engine: Engine) -> Iterator[Finding]:
    if not engine.results or any(
        output.expected_shape and not output.against_alone
        for run in engine.runs
        for output in run.outputs
    ):
        raise Skip("the model's rows are compared instead")
    if not any(run.batch and 1 < run.batch <= 4 and not run.error for run in engine.runs):
        raise Skip("the engine ran at no batch size from 2 to 4")
    for run, executed in [result for result in engine.results if result.executed.mixed][:1]:
        yield check.finding(
            named("output", executed.mixed, "depends", "depend")
            + " on the other samples in the batch",
            fix="Run `trtdoctor check` on the ONNX model, which names the node.",
            caused_by=[check.id],
            locations=[Location("cause", engine.file, tensor=name) for name in executed.mixed],
            proof=[f"at {run.label}, row 0 changes when only the other rows do"],
        )
