"""Where tracebacks go. Nothing listens unless `--debug`, or a caller of the API, says so."""

import logging

LOGGER = logging.getLogger("trtdoctor")


def describe_crash(error: BaseException) -> str:
    """`error` in a line. Its traceback is logged."""
    LOGGER.debug("%s", type(error).__name__, exc_info=error)
    return f"{type(error).__name__}: {error}"
