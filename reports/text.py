"""The diagnosis in a terminal."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from trtdoctor import Finding, Result

from ._common import bug_template, details, plural, reach, tally, visible

if TYPE_CHECKING:
    from trtdoctor.evidence import Environment, Subject

_COLOURS = {
    "error": "red",
    "warning": "yellow",
    "info": "blue",
    "fail": "red",
    "incomplete": "yellow",
    "pass": "green",
}
_PIPED_WIDTH, _NARROWEST = 100, 40
_INDENT = " " * 10
_GLUE = "\0"
_MOST_PLACES = 14
_MOST_SUBJECTS_IN_FULL = 3


def _on_terminal() -> bool:
    return "COLUMNS" in os.environ or bool(sys.stdout and sys.stdout.isatty())


def _width() -> int:
    return max(shutil.get_terminal_size().columns, _NARROWEST) if _on_terminal() else _PIPED_WIDTH


def _wrapped(title: str, text: str, bold: bool = False) -> str:
    """`title`, which may be coloured, and `text` after it."""
    room = " " * len(click.unstyle(title))
    lines = textwrap.wrap(
        text,
        _width(),
        initial_indent=room,
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    # Other programs search the output for whole messages, so only a terminal gets them wrapped.
    body = "\n".join(lines)[len(room) :] if _on_terminal() else text
    return title + (click.style(body, bold=True) if bold else body)


def _labelled(label: str, text: str) -> str:
    head = f"  {click.style(label.ljust(8), dim=True)}"
    if text.startswith("    "):
        return head + text
    if "   " in text and not text.startswith("| "):
        # Cells of a row wrap whole.
        text = "   ".join(cell.replace(" ", _GLUE) for cell in text.split("   "))
    more = _INDENT + "| " * text.startswith("| ")
    lines = textwrap.wrap(
        text,
        _width(),
        initial_indent=_INDENT,
        subsequent_indent=more,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return head + "\n".join(lines)[len(_INDENT) :].replace(_GLUE, " ")


def _finding(finding: Finding, brief: bool) -> Iterator[str]:
    title = click.style(
        f"{finding.severity}[{finding.check}]", fg=_COLOURS[finding.severity], bold=True
    )
    message = visible(finding.message) + " (in the baseline)" * finding.in_baseline
    if brief:
        yield _wrapped(f"{title}: ", message)
        return
    yield _wrapped(f"{title}: ", message, bold=True)
    lines = details(finding)
    places = next(index for index, (label, _) in enumerate(lines) if label in ("proof", "fix"))
    if places > _MOST_PLACES:
        cut = next(index for index in range(_MOST_PLACES, 0, -1) if lines[index][0])
        lines[cut:places] = [
            ("", f"and {sum(bool(label) for label, _ in lines[cut:places])} more, in the report")
        ]
    yield from (_labelled(label, text) for label, text in lines)
    yield ""


def _subject(subject: Subject) -> Iterator[str]:
    yield click.style(visible(subject.file), bold=True)
    for stage in subject.stages:
        yield _labelled(
            "ran" if stage.ran else "skipped", visible(f"{stage.stage}: {stage.detail}")
        )
    for index, note in enumerate(subject.assumptions):
        yield _labelled("" if index else "assumed" if subject.stages else "note", visible(note))
    if subject.stages and subject.stages[0].ran:
        # What the stages above do not already account for.
        for run in subject.checks:
            if run.outcome == "skipped" and run.check in ("static-output-batch", "batch-mixing"):
                yield _labelled("skipped", visible(f"{run.check}: {run.reason}"))


def _subjects(result: Result) -> Iterator[str]:
    given = [subject for subject in result.subjects if subject.kind != "machine"]
    if len(given) <= _MOST_SUBJECTS_IN_FULL:
        yield from (line for subject in given for line in _subject(subject))
        return
    failing = {finding.subject for finding in result.findings if result.gates(finding)}
    reasons: dict[str, list[str]] = {}
    for subject in given:
        if subject.stages:
            word = "fail" if subject.file in failing else "pass"
            yield f"{click.style(word, fg=_COLOURS[word])}  {visible(subject.file)}"
        elif subject.kind == "source" and not subject.hashes:
            reasons.setdefault(subject.assumptions[0].removeprefix("skipped: "), []).append(
                subject.file
            )
        for stage in subject.stages:
            if stage.needed and not stage.ran:
                reasons.setdefault(f"{stage.stage}: {stage.detail}", []).append(subject.file)
    for reason, files in reasons.items():
        named = (
            ", ".join(files) if len(files) <= _MOST_SUBJECTS_IN_FULL else plural(len(files), "file")
        )
        yield _labelled("skipped", visible(f"{reason} ({named})"))


def _environment(environment: Environment) -> Iterator[str]:
    yield from (f"{name:24}{visible(value)}" for name, value in bug_template(environment))
    yield from (
        [f"{'Driver':24}{visible(environment.driver_error)}"] if environment.driver_error else []
    )
    yield ""
    for library in environment.libraries:
        wins = [
            load.scenario
            for load in environment.loads
            if any(each.path == library.path for each in load.libraries)
        ]
        yield visible(f"{library.name:14}{library.version:14}{library.origin:9}{library.path}")
        yield from [f"{'':14}loads {' and '.join(wins)}"] if wins else []
    yield from (
        visible(f"{load.scenario}: {error}") for load in environment.loads for error in load.errors
    )
    yield "" if environment.libraries else "No TensorRT, CUDA, cuDNN or cuBLAS library was found.\n"


def render(result: Result) -> str:
    lines: list[str] = []
    if all(subject.kind == "machine" for subject in result.subjects):
        lines += [line for environment in result.environments for line in _environment(environment)]
    models = {subject.file for subject in result.subjects if subject.stages}
    notes = [
        f
        for f in result.findings
        if f.in_baseline or (f.severity == "info" and f.subject in models and not result.gates(f))
    ]
    lines += [
        line
        for finding in result.findings
        if finding not in notes
        for line in _finding(finding, brief=False)
    ]
    if len(models) > _MOST_SUBJECTS_IN_FULL and notes:
        lines += [
            f"{plural(len(notes), 'note')} for callers and known findings are in the report.",
            "",
        ]
    elif notes:
        lines += [*(line for finding in notes for line in _finding(finding, brief=True)), ""]
    lines += _subjects(result)
    lines += [
        _wrapped(f"{click.style('incomplete', fg='yellow', bold=True)}: ", visible(reason))
        for reason in result.incomplete
    ]
    verdict = click.style(result.verdict.upper(), fg=_COLOURS[result.verdict], bold=True)
    return "\n".join(
        [
            *lines,
            *([""] if lines and lines[-1] else []),
            _wrapped(f"{verdict}: ", f"{tally(result)}; {reach(result)}"),
            "",
        ]
    )
