"""The ways in which work ends early."""

from collections.abc import Iterable


class UsageError(ValueError):
    """An option is wrong or a file is missing. The command line exits with 2."""


class Skip(Exception):
    """Evidence cannot be had. The message says why, and how to get it."""


class NotApplicable(Skip):
    """A skip that leaves no gap: there is nothing of the kind, or no GPU or TensorRT to ask."""


class Interrupted(Exception):
    """A child process died or ran out of time, so its answer is unknown."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class ChildCrash(RuntimeError):
    """Our own code raised an exception in a child process. `trace` is its traceback."""

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.trace = trace


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about a misspelt `word`."""
    import difflib

    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    if close:
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else ""
