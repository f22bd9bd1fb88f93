"""One offline page for a bug ticket. It has no script, no weights, no data and no user name."""

from __future__ import annotations

import functools
import re
from importlib import resources
from typing import TYPE_CHECKING, NamedTuple

import jinja2

from trtdoctor import Result

from . import _common, _figures

if TYPE_CHECKING:
    from trtdoctor.evidence import Run, Subject

_MOST_ROWS = 60


class Cell(NamedTuple):
    state: str
    text: str
    note: str = ""


def _cell(run: Run, name: str, at_fault: bool) -> Cell:
    output = next((each for each in run.outputs if each.name == name), None)
    if output is None:
        return Cell("bad", "fails") if run.error else Cell("", "not run")
    note = (
        f"worst row: {max(row.excess for row in output.rows):.2g} of the tolerance"
        if output.rows
        else ""
    )
    if output.wrong:
        rows = ", ".join(str(row.row) for row in output.wrong_rows[:6])
        return Cell(
            "bad",
            str(output.shape),
            f"wrong in row {rows}" if rows else f"expected {output.expected_shape}",
        )
    return Cell(
        "bad" if at_fault and run.batch != 1 else "good" if output.rows else "",
        str(output.shape),
        note,
    )


def _matrix(
    result: Result, subject: Subject, runs: tuple[Run, ...]
) -> list[tuple[str, list[Cell]]]:
    """A row for each output, and a cell for each run."""
    errors = (
        each
        for each in result.findings
        if each.subject == subject.file and each.check in ("static-output-batch", "batch-mixing")
    )
    at_fault = {place.tensor for finding in errors for place in finding.locations}
    names = [tensor.name for tensor in subject.interface.outputs] if subject.interface else []
    return [
        (name, [_cell(run, name, name in at_fault) for run in runs]) for name in names[:_MOST_ROWS]
    ]


def _blocks(explanation: str) -> list[tuple[str, list[list[str]]]]:
    """A docstring's paragraphs, code, lists and tables, each as rows of cells."""
    blocks = []
    for block in re.findall(r"(?ms)^```.*?^```|(?:^[^\n]+\n?)+", explanation):
        if block.startswith("```"):
            blocks.append(("code", [["\n".join(block.splitlines()[1:-1])]]))
        elif block.startswith("|"):
            rows = [
                line.strip("| ").split(" | ")
                for line in block.splitlines()
                if not line.startswith("| ---")
            ]
            blocks.append(("table", rows))
        elif block.startswith("- "):
            blocks.append(
                ("list", [[" ".join(item.split())] for item in re.split(r"(?m)^- ", block)[1:]])
            )
        else:
            blocks.append(("paragraph", [[" ".join(block.split())]]))
    return blocks


def _shown(value: object) -> object:
    is_text = type(value) is str
    return "\n".join(map(_common.visible, str(value).split("\n"))) if is_text else value


def _template(name: str) -> str:
    return resources.files("trtdoctor.reports.templates").joinpath(name).read_text("utf-8")


@functools.cache
def _page() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
        optimized=False,
    )
    return environment.get_template("report.html.jinja")


def render(result: Result) -> str:
    return _page().render(
        result=result.redacted(),
        common=_common,
        figures=_figures,
        matrix=_matrix,
        blocks=_blocks,
        most_rows=_MOST_ROWS,
        style=_template("report.css"),
    )
