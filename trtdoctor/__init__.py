"""Diagnoses dynamic-batch faults in ONNX models, TensorRT engines, inference code and logs.

The names below and those of `trtdoctor.evidence` are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._version import __version__

if TYPE_CHECKING:
    from ._api import check
    from ._check import Check
    from ._errors import Skip, UsageError
    from ._result import Finding, Location, Result

__all__ = ["Check", "Finding", "Location", "Result", "Skip", "UsageError", "__version__", "check"]

_HOMES = {
    "check": "_api",
    "Check": "_check",
    "Skip": "_errors",
    "UsageError": "_errors",
    "Finding": "_result",
    "Location": "_result",
    "Result": "_result",
}

if not TYPE_CHECKING:
    # Importing on first use keeps `trtdoctor --help` instant.
    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'trtdoctor' has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
