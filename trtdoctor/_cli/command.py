"""What every command shares: `--debug`, and a `--help` that groups its options."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])
_HEADINGS = (
    "Shapes and data",
    "TensorRT",
    "The build, as in trtexec",
    "Checks and the gate",
    "Reports",
    "Options",
)
SHAPES, TENSORRT, BUILD, GATE, REPORTS, _OTHER = _HEADINGS


class _Option(click.Option):
    def __init__(self, *arguments: Any, heading: str, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


def option(heading: str, *names: str, **settings: Any) -> Callable[[Function], Function]:
    return click.option(*names, cls=_Option, heading=heading, **settings)


def with_options(*options: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(command: Function) -> Function:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def _show_tracebacks(_ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        import logging

        from trtdoctor._records.debugging import logger

        from .terminal import printable

        class Printable(logging.Formatter):
            def format(self, record: logging.LogRecord) -> str:
                return "\n".join(map(printable, super().format(record).split("\n")))

        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(Printable("trtdoctor: %(message)s"))
        logger().addHandler(handler)
        logger().setLevel(logging.DEBUG)


def debug_option() -> click.Option:
    return click.Option(
        ["--debug"],
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=_show_tracebacks,
        help="Show tracebacks, from plugins and child processes too.",
    )


class Command(click.Command):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(debug_option())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading in _HEADINGS:
            under = (p for p in self.get_params(ctx) if getattr(p, "heading", _OTHER) == heading)
            rows = [p.get_help_record(ctx) for p in under if isinstance(p, click.Option)]
            if any(rows):
                with formatter.section(heading):
                    formatter.write_dl(list(filter(None, rows)), col_max=22)
