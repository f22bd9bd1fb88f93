"""Where tracebacks go. Nothing listens unless `--debug`, or a caller of the API, says so."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .errors import ChildCrash

if TYPE_CHECKING:
    from logging import Logger


def logger() -> Logger:
    import logging

    return logging.getLogger("trtdoctor")


def is_debugging() -> bool:
    import logging

    return logger().isEnabledFor(logging.DEBUG)


def describe_crash(error: BaseException) -> str:
    """`error` in a line. Its traceback is logged."""
    logger().debug("%s", type(error).__name__, exc_info=error)
    name = "" if isinstance(error, ChildCrash) else f"{type(error).__name__}: "
    hint = "" if is_debugging() else " (rerun with --debug for the traceback)"
    return f"{name}{error}{hint}"
