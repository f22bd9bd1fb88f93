"""The shape syntax of trtexec (`x:1x3x8x8`) and of Polygraphy (`x:[1,3,8,8]`)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .errors import UsageError
from .result import Interface, Profile, Shape

CORNERS = ("min", "opt", "max")

_ENTRY = re.compile(
    r"""\s*(?P<name>'[^']+'|"[^"]+"|[^,\s][^,]*?):\s*
        (?P<dims>\[[^\]]*\]|\([^)]*\)|scalar|-?\d+(?:[xX]-?\d+)*)
        (?:\s*,|\s+|$)""",
    re.VERBOSE,
)


class ProfileRequest(NamedTuple):
    """One profile as the user wrote it: each corner maps names or patterns to shapes."""

    min: dict[str, Shape]
    opt: dict[str, Shape]
    max: dict[str, Shape]


def parse_shapes(text: str) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    text, position = text.strip(), 0
    while position < len(text) or not shapes:
        entry = _ENTRY.match(text, position)
        inner = entry["dims"].strip("[]()").removeprefix("scalar") if entry else ""
        sizes = [size for size in re.split(r"[xX,\s]+", inner) if size]
        if not entry or not all(re.fullmatch(r"-?[0-9]{1,18}", size) for size in sizes):
            raise UsageError(
                f'cannot read the shape "{text[position:][:80]}": '
                "write it like input:1x3x224x224 or input:[1,3,224,224]"
            )
        shapes[entry["name"].strip("'\"")] = tuple(map(int, sizes))
        position = entry.end()
    return shapes


def format_shapes(shapes: dict[str, Shape]) -> str:
    """The trtexec spelling of `shapes`."""
    return ",".join(
        f"{name}:{'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()
    )


def trtexec_flags(interface: Interface, values: Sequence[Profile] = ()) -> list[str]:
    """The flags that give trtexec, or trtdoctor, the profiles of `interface`.

    `values` are those that each profile allows the inputs that hold shapes.
    """
    flags = []
    for index, profile in enumerate(interface.profiles or [{} for _ in values]):
        ranges = {t.name: profile[t.name] for t in interface.dynamic_inputs}
        ranges |= values[index] if values else {}
        flags += [f"--profile={index}"] if ranges and len(interface.profiles) > 1 else []
        for position, corner in enumerate(CORNERS) if ranges else ():
            shapes = {name: each[position] for name, each in ranges.items()}
            flags.append(f"--{corner}Shapes={format_shapes(shapes)}")
    return flags
