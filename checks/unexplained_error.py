"""A log holds a TensorRT error that no other check knows.

It is listed so that it is not passed over. TensorRT's first error is usually the cause, and the
rest follow from it. A CUDA error such as an illegal memory access shows in whichever layer runs
next, so where the log holds a known fault, it is attached to that one as a symptom.

Give trtdoctor the model, the plan and the source code too, as most causes show there.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtdoctor import Check, Finding

if TYPE_CHECKING:
    from trtdoctor.evidence import Log, Message

check = Check("unexplained-error", __doc__)


@check.on_log
def in_log(log: Log) -> Iterator[Finding]:
    if messages := log.unexplained:
        count = f"{len(messages)} errors" if len(messages) > 1 else "an error"
        yield check.finding(
            f"TensorRT logged {count} that no check explains",
            fix="Start from the first one. Run `trtdoctor check` on the model, "
            "the plan and the source code as well.",
            locations=[
                message.location("symptom" if index else "cause")
                for index, message in enumerate(messages)
            ],
        )


@check.on_message(
    r"CUDNN_STATUS_(?:EXECUTION_FAILED|MAPPING_ERROR|BAD_PARAM)",
    r"an illegal memory access was encountered",
    r"Cuda Runtime \(invalid argument\)",
    r"Cask \(Cask \w+ execution\)",
    r"cuMemcpy\w+ failed: invalid argument",
    fallback=True,
)
def bad_pointer(message: Message) -> Finding:
    return check.finding(
        "a CUDA call failed, as it does on a null, stray or too small buffer",
        confidence="inferred",
        caused_by=["*"],
        fix="Run `trtdoctor check` on the model and the source code together, "
        "which checks buffer sizes and binding slots.",
        locations=[message.location()],
    )


@check.on_message(
    r"Engine set up failed",
    r"Error occurred during inference",
    r"factory function returned nullptr",
    r"Engine creation failed",
    r"Inference set up failed",
    r"Network And Config setup failed",
    r"&&&& FAILED TensorRT",
    r"--- (?:Begin|End) node ---",
    r"ModelImporter\.cpp:\d+: (?:input|output|name|op_type):",
    r"FAILED \| Runtime:",
    fallback=True,
)
def tool_gave_up(message: Message) -> Finding:
    return check.finding(
        "the run failed, and the log does not say why",
        fix="Run it again with --verbose, and check the whole log.",
        locations=[message.location()],
        caused_by=["*"],
    )
