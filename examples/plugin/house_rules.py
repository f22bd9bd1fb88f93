"""A Sigmoid ends the graph.

Our serving code applies the sigmoid itself, so a model that ends with one has it applied twice.
"""

from collections.abc import Iterator

from trtdoctor import Check, Finding
from trtdoctor.evidence import Model

check = Check("final-sigmoid", __doc__, severity="warning")


@check.on_model
def in_model(model: Model) -> Iterator[Finding]:
    outputs = {tensor.name for tensor in model.interface.outputs}
    for node in model.nodes:
        if node.op == "Sigmoid" and node.outputs[0] in outputs:
            yield check.finding(
                f'output "{node.outputs[0]}" has already passed through a sigmoid',
                fix="Export the logits instead.",
                locations=[node.location(model.file, "applies it")],
            )
