"""A Softmax does not normalise over the last axis.

Our serving code reads class scores from the last axis. A Softmax over another one gives numbers
that look like probabilities and are not.
"""

from collections.abc import Iterator

from trtdoctor import Check, Finding
from trtdoctor.evidence import Model

check = Check("softmax-axis", __doc__, severity="warning")


@check.on_model
def in_model(model: Model) -> Iterator[Finding]:
    for node in model.nodes:
        if node.op != "Softmax":
            continue
        axis = node.attributes["axis"]
        batch, shape = max(model.shapes(node.inputs[0]).items())
        if axis % len(shape) != len(shape) - 1:
            yield check.finding(
                f"a Softmax normalises over axis {axis}, which is not the last",
                fix="Write `softmax(dim=-1)`, then export again.",
                locations=[node.location(model.file, f"has axis={axis}")],
                proof=f"its input is {shape} at batch {batch}",
            )
