"""A named tuple that can gain fields without breaking the programs that unpack it."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self


class _FieldNames:
    def __get__(self, instance: object, owner: Any) -> tuple[str, ...]:
        names: tuple[str, ...] = owner.__match_args__
        return names


class Record(tuple[Any, ...]):
    """The base of a `dataclass(frozen=True, eq=False)`, which is then also a tuple of its fields.

    Keyword-only fields stay out of the tuple, and so out of unpacking, comparing and hashing.
    """

    _fields = _FieldNames()

    def __new__(cls, *values: Any, **named: Any) -> Self:
        rest = (named.get(name, getattr(cls, name, None)) for name in cls._fields[len(values) :])
        return super().__new__(cls, (*values, *rest))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def _replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))
