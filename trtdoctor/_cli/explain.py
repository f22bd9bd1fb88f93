"""The explain command."""

from __future__ import annotations

from pathlib import Path

import click

from trtdoctor._records.errors import UsageError

from .check import check_file_option
from .command import Command
from .terminal import printable, say, show


@click.command(cls=Command, short_help="Explain a check, or list them all.")
@click.argument("check", required=False)
@check_file_option
def explain(check: str | None, check_files: tuple[str, ...]) -> None:
    """Explains CHECK: the fault, its causes and its fix. With no CHECK, lists every check."""
    from trtdoctor._run.registry import load_checks

    files = list(map(Path, check_files))
    for missing in (path for path in files if not path.is_file()):
        raise UsageError(f"no such file: {missing}")
    registry = load_checks(files)
    for failure in registry.failures:
        say(failure)
    if check is None:
        width = max(map(len, registry.checks), default=0)
        for name, each in sorted(registry.checks.items()):
            show(f"{click.style(name.ljust(width), bold=True)}  {printable(each.summary)}")
    else:
        found = registry.get(check)
        show(f"{click.style(found.id, bold=True)} (default severity: {found.severity})\n")
        show("\n".join(map(printable, found.explanation.split("\n"))))
    raise click.exceptions.Exit(3 if registry.failures else 0)
