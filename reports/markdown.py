"""A comment for a pull request, a job summary or a forum reply."""

from __future__ import annotations

import re
from collections.abc import Iterator

from trtdoctor import Finding, Result

from ._common import details_text, gap_lines, reach, shortened, tally, verdict, visible


def _escaped(text: str) -> str:
    """Plain text: no markup, no link, and no mention of a user or an issue."""
    marked = re.sub(r"[\\`*_\[\]|~#!$]", r"\\\g<0>", visible(text).replace("&", "&amp;"))
    return (
        marked.replace("<", "&lt;")
        .replace(">", "&gt;")
        .replace("@", "@&#8203;")
        .replace("://", ":&#8203;//")
    )


def _finding(finding: Finding) -> Iterator[str]:
    known = " (in the baseline)" * finding.in_baseline
    title = f"**{finding.severity}** `{finding.check}`: {_escaped(finding.message)}{known}"
    if finding.severity == "info":
        yield f"- {title}"
        return
    body = details_text(finding)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    yield from (title, "", f"{fence}text", body, fence, "")


def render(result: Result) -> str:
    result = result.redacted()
    findings, rest = shortened(result.findings)
    lines = [
        f"## trtdoctor: {verdict(result)}",
        "",
        f"{tally(result).capitalize()}; {reach(result)}.",
        "",
    ]
    lines += [f"**Incomplete:** {_escaped(reason)}\n" for reason in result.incomplete]
    lines += [f"**Gap:** {_escaped(gap)}\n" for gap in gap_lines(result)]
    lines += [line for finding in findings for line in _finding(finding)]
    lines += ["", rest] if rest else []
    skipped = [run for run in result.checks if run.outcome == "skipped"]
    if skipped:
        lines += [
            "",
            f"<details><summary>{len(skipped)} checks were skipped</summary>",
            "",
            "| Check | Why |",
            "| --- | --- |",
        ]
        lines += [
            *(f"| `{_escaped(run.check)}` | {_escaped(run.reason)} |" for run in skipped),
            "",
            "</details>",
        ]
    return "\n".join(lines) + "\n"
