"""The shape syntax of trtexec (`x:1x3x8x8`) and of Polygraphy (`x:[1,3,8,8]`)."""

from __future__ import annotations

import re
from typing import NamedTuple

from .errors import UsageError
from .result import Interface, Shape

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


def trtexec_flags(interface: Interface) -> list[str]:
    """The flags that give trtexec, or trtdoctor, the profiles of `interface`."""
    flags = []
    for index, profile in enumerate(interface.profiles if interface.dynamic_inputs else ()):
        flags += [f"--profile={index}"] if len(interface.profiles) > 1 else []
        for position, corner in enumerate(CORNERS):
            shapes = {t.name: profile[t.name][position] for t in interface.dynamic_inputs}
            flags.append(f"--{corner}Shapes={format_shapes(shapes)}")
    return flags
