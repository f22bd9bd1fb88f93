"""A plugin that uses every hook of the release, as a third party would have written it."""

from trtdoctor import Check, Location, Skip
from trtdoctor.evidence import ApiUse, Node

check = Check("house-rules", __doc__, severity="info")


def note(text, *locations):
    return check.finding(text, fix="Nothing.", locations=locations, proof=["seen"])


@check.on_model
def in_model(model):
    for node in dict.fromkeys(model.nodes):
        name, op, domain, inputs, outputs, scope, source = node
        assert node == Node(name, op, domain, inputs, outputs, scope, source)
        yield note(f"node {op} {node._replace(name='n').name}", node.location(model.file, "is"))
    yield note(f"runs at {[run.batch for run in model.runs]}, opset {model.summary.opset}")


@check.on_engine
def in_engine(engine):
    header = engine.header
    yield note(f"plan of {header.release}, {header.truncated}, {header.impostor}")


@check.on_deployment
def in_deployment(deployment):
    if deployment.model is None:
        raise Skip("no model")
    names = [tensor.name for tensor in deployment.interface.tensors]
    yield note(f"tensors {names}", Location("cause", deployment.file, None, names[0]))


@check.on_program
def in_program(program):
    for line, name, since, until, instead in sorted(program.api_uses):
        assert ApiUse(line, name, since, until, instead)[1] == name
        yield note(f"{program.language} uses {name}", program.location(line))


@check.on_log
def in_log(log):
    yield note(f"log of {log.release}, {len(log.unexplained)} unexplained", log.location(1))


@check.on_message(r"starting the (?P<what>\w+) service")
def in_message(message):
    return note(f"{message['what']} starts at line {message.line}", message.location())


@check.on_machine
def on_machine(machine):
    yield note(f"machine has a Python: {bool(machine.environment.python)}")
