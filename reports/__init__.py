"""The report formats. Each module has `render(result) -> str`."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["github", "html", "json", "junit", "markdown", "sarif", "text"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'trtdoctor.reports' has no attribute {name!r}")
        return import_module(f".{name}", __name__)
