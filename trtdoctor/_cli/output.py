"""Where a result goes: standard output, and the report files."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from trtdoctor._records.errors import UsageError

from .command import REPORTS, option, with_options
from .terminal import say

if TYPE_CHECKING:
    from trtdoctor._records.result import Result


DEFAULT_HTML = Path("trtdoctor-report.html")
FILE = click.Path(path_type=Path, dir_okay=False)
_FILE_FORMATS = {
    "html": "the HTML report",
    "json": "the JSON result",
    "junit": "JUnit XML",
    "sarif": "SARIF 2.1.0",
    "markdown": "Markdown",
}


output_options = with_options(
    option(
        REPORTS,
        "--format",
        "format_",
        default="text",
        metavar="FORMAT",
        help="Standard output: text, json, markdown or github.",
    ),
    *(
        option(REPORTS, f"--{name}", type=FILE, metavar="PATH", help=f"Write {what}.")
        for name, what in _FILE_FORMATS.items()
    ),
    option(REPORTS, "--no-html", is_flag=True, help=f"Do not write {DEFAULT_HTML}."),
)


class Outputs:
    """Takes the output options out of `options`, and checks them before any work is done."""

    def __init__(self, options: dict[str, Any], default_html: bool = True) -> None:
        from trtdoctor._run.registry import renderer

        self._format = options.pop("format_")
        self._render = renderer(self._format)
        files: Mapping[str, Path | None] = {name: options.pop(name) for name in _FILE_FORMATS}
        self._files = {name: path for name, path in files.items() if path}
        if options.pop("no_html"):
            self._files.pop("html", None)
        elif default_html:
            self._files.setdefault("html", DEFAULT_HTML)
        if len({path.resolve() for path in self._files.values()}) < len(self._files):
            raise UsageError("two reports would be written to the same file")

    def protect(self, inputs: Iterable[Path | None]) -> None:
        from trtdoctor._files.writing import refuse_overwrite

        existing = list(filter(None, inputs))
        for path in self._files.values():
            refuse_overwrite(path, *existing)

    def warm_up(self) -> None:
        """Compiles the HTML template while this process has nothing to do but wait for others."""
        import threading

        from trtdoctor._records.result import Result
        from trtdoctor._run.registry import renderer

        if "html" in self._files:
            threading.Thread(target=lambda: renderer("html")(Result("pass")), daemon=True).start()

    def deliver(self, result: Result) -> NoReturn:
        """Prints and writes the result. A file that cannot be written does not stop the others."""
        from trtdoctor._files.writing import output_file
        from trtdoctor._run.registry import renderer

        failures = []
        for name, path in self._files.items():
            try:
                with output_file(path) as file:
                    file.write(renderer(name)(result).encode("utf-8", "backslashreplace"))
            except UsageError as error:
                failures.append((name, str(error)))
        click.echo(self._render(result), nl=False)
        if "html" in self._files and "html" not in dict(failures):
            say(f"report written to {self._files['html']}")
        if failures:
            raise UsageError("; ".join(message for _, message in failures))
        raise click.exceptions.Exit(result.exit_code)
