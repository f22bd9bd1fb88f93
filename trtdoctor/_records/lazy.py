"""Evidence that is built once, on demand."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from .errors import ChildCrash, Interrupted, Skip

_Value = TypeVar("_Value")


class once(Generic[_Value]):
    """Like `functools.cached_property`, but a failure is remembered too, so it is paid for once."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self.fget = compute
        self._key = f"_once_{compute.__name__}"
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: object = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        if self._key not in instance.__dict__:
            try:
                instance.__dict__[self._key] = (self.fget(instance), None)
            except Exception as error:
                instance.__dict__[self._key] = (None, error)
        value: _Value
        value, failure = instance.__dict__[self._key]
        if failure is not None:
            raise failure
        return value


def was_used(instance: object, name: str) -> bool:
    """Whether anything asked for the `once` property `name`."""
    return f"_once_{name}" in instance.__dict__


def optional(read: Callable[[], _Value]) -> _Value | None:
    """Evidence that can be done without. Why it is missing is told by whoever needs it."""
    with contextlib.suppress(Skip, Interrupted, ChildCrash):
        return read()
    return None
