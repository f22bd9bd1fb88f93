"""Where tracebacks go. Nothing listens unless `--debug`, or a caller of the API, says so."""

import logging

from .errors import ChildCrash

LOGGER = logging.getLogger("trtdoctor")


def describe_crash(error: BaseException) -> str:
    """`error` in a line. Its traceback is logged."""
    LOGGER.debug("%s", type(error).__name__, exc_info=error)
    name = "" if isinstance(error, ChildCrash) else f"{type(error).__name__}: "
    hint = "" if LOGGER.isEnabledFor(logging.DEBUG) else " (rerun with --debug for the traceback)"
    return f"{name}{error}{hint}"
