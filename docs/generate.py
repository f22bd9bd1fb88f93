"""Writes the pages that are derived from the code: python docs/generate.py"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from trtdoctor import Result
from trtdoctor._records.codec import json_schema
from trtdoctor._run.registry import load_checks

DOCS = Path(__file__).resolve().parent
EVIDENCE = {
    "model": "model",
    "deployment": "model",
    "engine": "engine",
    "program": "code",
    "log": "log",
    "machine": "installation",
}
DIAGNOSES = {
    "An output that does not follow the batch": "frozen.onnx",
    "Input shapes that are never set": "sound.onnx no_shapes.py --target 10.3",
    "The wrong profile's binding index": "sound.onnx switch_profile.cpp --target 8.5",
    "A cuDNN mismatch that is really cuBLAS": "service.log",
    "A buffer sized from -1": "sound.onnx buffers.py --target 10.3",
}


def checks_page() -> str:
    checks = [check for _, check in sorted(load_checks().checks.items())]
    lines = [
        "# Checks",
        "",
        "`trtdoctor explain ID` prints the same text, which is each check's docstring.",
        "",
    ]
    lines += ["| Id | Severity | Evidence |", "| --- | --- | --- |"]
    for check in checks:
        kinds = {EVIDENCE[kind] for kind in check._handlers} | (
            {"log"} if check._signatures else set()
        )
        shown = ", ".join(kind for kind in dict.fromkeys(EVIDENCE.values()) if kind in kinds)
        lines.append(f"| [`{check.id}`](#{check.id}) | {check.severity} | {shown} |")
    for check in checks:
        lines += ["", f"## {check.id}", "", check.explanation]
    return "\n".join(lines) + "\n"


def diagnoses_page() -> str:
    lines = [
        "# Five diagnoses",
        "",
        "Run these in [`examples/`](../examples). Each shows the first finding.",
    ]
    for title, arguments in DIAGNOSES.items():
        command = [
            sys.executable,
            "-m",
            "trtdoctor",
            "check",
            *shlex.split(arguments),
            "--backend",
            "none",
            "--no-html",
        ]
        output = subprocess.run(
            command, capture_output=True, text=True, cwd=DOCS.parent / "examples"
        ).stdout
        lines += [
            "",
            f"## {title}",
            "",
            "```text",
            f"$ trtdoctor check {arguments}",
            output.partition("\n\n")[0],
            "```",
        ]
    return "\n".join(lines) + "\n"


def schema_page() -> str:
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "trtdoctor result",
        **json_schema(Result),
        "required": ["schema_version", "verdict", "findings", "checks"],
    }
    return json.dumps(schema, indent=1) + "\n"


def pages() -> dict[str, str]:
    return {
        "checks.md": checks_page(),
        "diagnoses.md": diagnoses_page(),
        "result.schema.json": schema_page(),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (DOCS / name).write_text(text, "utf-8")
