"""The shape flags, whose order matters, and the rest of a pasted trtexec command line."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import click

from trtdoctor._records.errors import UsageError

from .command import SHAPES, Command, option, with_options
from .terminal import say

_SHAPE_FLAG = re.compile(r"--(?:trt-)?(min|opt|max)(?:-s|S)hapes|--(shapes|profile)")
_POLYGRAPHY_SHAPE = re.compile(r"[^-].*:\[[-\d, ]*\]")
_TRTEXEC_PATHS = ("--onnx", "--loadEngine")
_TRTEXEC_PLUGINS = ("--staticPlugins", "--dynamicPlugins")
_TRTEXEC_NO_EFFECT = frozenset(
    [
        "--saveEngine",
        "--verbose",
        "--explicitBatch",
        "--workspace",
        "--memPoolSize",
        "--buildOnly",
        "--skipInference",
        "--timingCacheFile",
        "--useCudaGraph",
        "--useSpinWait",
        "--noDataTransfers",
        "--warmUp",
        "--duration",
        "--iterations",
        "--avgRuns",
        "--dumpProfile",
        "--builderOptimizationLevel",
        "--stronglyTyped",
    ]
)

shape_options = with_options(
    *(
        option(SHAPES, f"--{corner}-shapes", metavar="SHAPES", expose_value=False, help=text)
        for corner, text in (
            ("min", "A profile's smallest shapes: x:1x3x224x224,y:1x8 or x:[1,3,224,224]."),
            ("opt", "Its usual shapes."),
            ("max", "Its largest shapes. trtexec's --minShapes= and its kin work too."),
        )
    ),
    option(
        SHAPES,
        "--profile",
        metavar="N",
        expose_value=False,
        help="The shape flags that follow are profile N's.",
    ),
    option(
        SHAPES,
        "--batch-axis",
        metavar="N",
        help="The inputs' batch axis, where the guess is wrong.",
    ),
)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[dict[str, str]]]:
    """Returns the arguments that click should parse, and the profiles."""
    rest: list[str] = []
    profiles: dict[int, dict[str, str]] = {}
    current, pending = 0, list(arguments)
    while pending:
        argument = pending.pop(0)
        flag, equals, value = argument.partition("=")
        match = _SHAPE_FLAG.fullmatch(flag)
        if argument == "--":
            rest, pending = [*rest, argument, *pending], []
        elif flag in _TRTEXEC_PATHS and equals:
            rest.append(value)
        elif flag in _TRTEXEC_PLUGINS:
            rest.append(f"--plugins{equals}{value}")
        elif match is None:
            if flag in _TRTEXEC_NO_EFFECT:
                say(f"trtexec's {flag} has no effect here")
            else:
                rest.append(argument)
        elif not (equals or pending):
            raise UsageError(f"{flag} needs a value")
        elif match[2] == "profile":
            number = value if equals else pending.pop(0)
            if not number.isdecimal():
                raise UsageError(f'--profile takes a number from 0, not "{number}"')
            profiles.setdefault(current := int(number), {})
        else:
            value = value if equals else pending.pop(0)
            while pending and _POLYGRAPHY_SHAPE.fullmatch(pending[0]):
                value += f" {pending.pop(0)}"
            current = _add(profiles, current, match[1] or "shapes", value)
    if sorted(profiles) != list(range(len(profiles))) or not all(profiles.values()):
        raise UsageError(
            "profiles are numbered from 0, and each --profile N is followed by its shapes"
        )
    for profile in profiles.values():
        # trtexec's --shapes stands in for the profile only where there is none.
        if (shapes := profile.pop("shapes", None)) and not profile:
            profile["opt"] = shapes
    return rest, [profiles[number] for number in sorted(profiles)]


def _add(profiles: dict[int, dict[str, str]], current: int, corner: str, value: str) -> int:
    """Naming an input twice starts the next profile, as it does in Polygraphy."""
    from trtdoctor._records.shapes import parse_shapes

    earlier = profiles.setdefault(current, {}).get(corner)
    if earlier and parse_shapes(earlier).keys() & parse_shapes(value).keys():
        return _add(profiles, current + 1, corner, value)
    profiles[current][corner] = f"{earlier},{value}" if earlier else value
    return current


class ShapeCommand(Command):
    """A command whose function gets the shape flags as `profiles`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        args, profiles = split_arguments(args)
        remaining = super().parse_args(ctx, args)
        ctx.params["profiles"] = profiles or None
        return remaining


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were really on the command line."""
    return {key: value for key, value in options.items() if value not in (None, ())}
