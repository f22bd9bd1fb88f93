"""JUnit XML: a suite for each file, and a case for each check. A case fails if the gate does."""

from __future__ import annotations

from xml.etree import ElementTree

from trtdoctor import Finding, Result

from ._common import details_text, verdict_line, visible


def _text(findings: list[Finding]) -> str:
    return "\n\n".join(
        f"{each.severity}: {visible(each.message)}\n{details_text(each)}" for each in findings
    )


def _count(element: ElementTree.Element) -> None:
    for attribute, tag in (
        ("tests", "testcase"),
        ("failures", "failure"),
        ("errors", "error"),
        ("skipped", "skipped"),
    ):
        element.set(attribute, str(len(list(element.iter(tag)))))


def render(result: Result) -> str:
    result = result.redacted()
    root = ElementTree.Element("testsuites", name="trtdoctor")
    for subject in (each for each in result.subjects if each.checks):
        suite = ElementTree.SubElement(root, "testsuite", name=visible(subject.file))
        for run in subject.checks:
            case = ElementTree.SubElement(
                suite, "testcase", classname=visible(subject.file), name=visible(run.check)
            )
            findings = [
                each
                for each in result.findings
                if (each.subject, each.check) == (subject.file, run.check)
            ]
            if gating := list(filter(result.gates, findings)):
                ElementTree.SubElement(
                    case, "failure", message=visible(gating[0].message), type=gating[0].severity
                ).text = _text(gating)
            elif run.outcome in ("skipped", "crashed"):
                ElementTree.SubElement(
                    case,
                    "skipped" if run.outcome == "skipped" else "error",
                    message=visible(run.reason),
                )
            if others := [each for each in findings if each not in gating]:
                ElementTree.SubElement(case, "system-out").text = _text(others)
    if result.incomplete or result.gaps:
        suite = ElementTree.SubElement(root, "testsuite", name="trtdoctor")
        ElementTree.SubElement(suite, "system-out").text = verdict_line(result)
        cases = [("complete", "error", "; ".join(result.incomplete))] if result.incomplete else []
        for name, tag, message in [
            *cases,
            *((f"gap: {gap}", "skipped", gap) for gap in result.gaps),
        ]:
            case = ElementTree.Element("testcase", classname="trtdoctor", name=visible(name))
            ElementTree.SubElement(case, tag, message=visible(message))
            suite.insert(len(suite) - 1, case)
    for element in (*root, root):
        _count(element)
    ElementTree.indent(root)
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f"{ElementTree.tostring(root, encoding='unicode')}\n"
    )
