"""What checks are given. Each piece of evidence is built once, when a check first asks for it.

Reading evidence that cannot be had raises `trtdoctor.Skip`, which the check lets pass.
Import these names under `typing.TYPE_CHECKING` where they only annotate, to keep start-up quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trtdoctor._logs.log import Log, Message
    from trtdoctor._records.model import BatchFault, Node
    from trtdoctor._records.release import Release
    from trtdoctor._records.result import (
        Drawing,
        Environment,
        Interface,
        Library,
        OutputRun,
        Run,
        Subject,
        Tensor,
    )
    from trtdoctor._source.facts import ApiUse
    from trtdoctor._source.program import Program

    from ._deployment import Deployment
    from ._engine import Engine
    from ._machine import Machine
    from ._model import Model

__all__ = [
    "ApiUse", "BatchFault", "Deployment", "Drawing", "Engine", "Environment", "Interface",
    "Library", "Log", "Machine", "Message", "Model", "Node", "OutputRun", "Program", "Release",
    "Run", "Subject", "Tensor",
]  # fmt: skip

_HOMES = {
    "ApiUse": ".._source.facts",
    "BatchFault": ".._records.model",
    "Deployment": "._deployment",
    "Engine": "._engine",
    "Log": ".._logs.log",
    "Machine": "._machine",
    "Message": ".._logs.log",
    "Model": "._model",
    "Node": ".._records.model",
    "Program": ".._source.program",
    "Release": ".._records.release",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'trtdoctor.evidence' has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, ".._records.result"), __name__), name)
