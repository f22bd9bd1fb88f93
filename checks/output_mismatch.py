"""The engine's outputs differ from onnxruntime's.

The engine runs at each batch size, under every profile that admits it, and each row of each output
is compared with onnxruntime on the CPU. A row fails if its shape differs, if it holds a NaN or an
infinity that the reference lacks, or if its error is over `atol + rtol * scale`. The worst element
is held against the row's largest value, and the root mean square error against the row's own.

| Precision | rtol | atol | Integers that may differ |
| --- | --- | --- | --- |
| FP32, which runs as TF32 | 1e-2 | 1e-5 | 1% |
| FP16, also assumed for a plan that is given | 3e-2 | 1e-4 | 3% |
| BF16 | 1e-1 | 1e-3 | 10% |
| Quantised | 1.5e-1 | 1e-3 | 10% |

`--atol` and `--rtol` override these. Outputs of random operators are not compared. A difference
that noise in the input explains, as a near tie in ArgMax or TopK does, is `info`.

If every row is wrong, the engine was probably built from other weights. If some are, look for a
plugin that handles only the first row. If only FP16 is, keep the sensitive layers in FP32.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtdoctor import Check, Finding, Location, Skip

from ._wording import listed

if TYPE_CHECKING:
    from trtdoctor.evidence import Engine, Message, OutputRun, Run

check = Check("output-mismatch", __doc__)


def _evidence(run: Run, output: OutputRun) -> str:
    where = f"{run.label}, profile {run.profile}"
    if output.wrong_shape:
        return f"{where}: shape {output.shape}, expected {output.expected_shape}"
    worst = max(output.rows, key=lambda row: row.excess)
    figures = (
        f"{worst.non_finite:,} NaN or infinite values"
        if worst.non_finite
        else f"error {worst.absolute:.3g}, relative {worst.relative:.3g}, cosine {worst.cosine:.4f}"
    )
    return f"{where}: row {worst.row} has {figures}"


@check.on_engine
def in_engine(engine: Engine) -> Iterator[Finding]:
    runs, tolerance = engine.runs, engine.tolerance
    compared = [
        (run, output) for run in runs for output in run.outputs if output.expected_shape is not None
    ]
    if not compared:
        raise Skip(
            "no output could be compared: the runs failed, "
            "or the outputs are random or lie behind a plugin"
        )
    for name in dict.fromkeys(output.name for _, output in compared):
        mine = [(run, output) for run, output in compared if output.name == name]
        place = [Location("cause", engine.file, tensor=name)]
        if wrong := [(run, output) for run, output in mine if output.wrong]:
            run, output = wrong[0]
            everywhere = len(wrong) == len(mine) and all(
                len(o.wrong_rows) == len(o.rows) for _, o in wrong
            )
            rows = (
                "its shape"
                if output.wrong_shape
                else f"row {listed(row.row for row in output.wrong_rows)}"
            )
            yield check.finding(
                f'output "{name}" differs from onnxruntime '
                + ("in every row" if everywhere else f"in {rows} at {run.label}"),
                fix="Check that the engine was built from this very model, "
                "then build it again in FP32 to rule out precision."
                if everywhere
                else "Look for a plugin or a layer that is right only for some rows or shapes; "
                "`polygraphy debug reduce` narrows it down.",
                proof=[
                    *(_evidence(*each) for each in wrong[:4]),
                    f"tolerance {tolerance.name}: atol {tolerance.atol:g}, rtol {tolerance.rtol:g}",
                ],
                locations=place,
                caused_by=["fp16-overflow"],
            )
        elif ties := [(run, output) for run, output in mine if output.unstable]:
            yield check.finding(
                f'output "{name}" differs from onnxruntime, '
                "but no more than near ties on this data explain",
                fix="Give real data with --inputs, or compare the scores before they are ranked.",
                proof=[_evidence(*ties[0])],
                locations=place,
                severity="info",
            )


@check.on_message(
    r"FAILED \| Output: '(?P<name>[^']+)'",
    r"FAILED \| Mismatched outputs",
    r"FAILED \| Difference exceeds tolerance",
)
def in_log(message: Message) -> Finding:
    return check.finding(
        "Polygraphy found the outputs to differ",
        locations=[message.location()],
        caused_by=["fp16-overflow"],
        fix="Its default tolerance of 1e-5 fails correct engines too. "
        "`trtdoctor check` compares with one that fits the precision.",
    )
