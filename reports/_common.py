"""What every format says in the same words."""

from __future__ import annotations

import collections
import contextlib
import getpass
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtdoctor import Finding, Location, Result

if TYPE_CHECKING:
    from trtdoctor.evidence import Environment

_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_HOME = re.compile(r"(?:(?<![\w.-])/(?:home|Users)/|\b[A-Za-z]:[\\/]+Users[\\/]+)[^\\/\s:'\"]+")


def visible(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal or a parser spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tally(result: Result) -> str:
    new = collections.Counter(each.severity for each in result.findings if not each.in_baseline)
    parts = [plural(new[severity], severity) for severity in ("error", "warning") if new[severity]]
    known = sum(each.in_baseline and each.severity != "info" for each in result.findings)
    return ", ".join(
        [
            *(parts or ["no new faults" if known else "no faults found"]),
            *([f"{known} in the baseline"] if known else []),
        ]
    )


def reach(result: Result) -> str:
    """How far the check went, in a clause."""
    stages = [stage for subject in result.subjects for stage in subject.stages]
    parts = []
    for name in dict.fromkeys(stage.stage for stage in stages):
        ran = [stage.ran for stage in stages if stage.stage == name and stage.needed]
        if not ran:
            continue
        parts.append(
            f"{name} ran"
            if all(ran)
            else f"{name} ran for {sum(ran)} of {len(ran)}"
            if any(ran)
            else f"{name} did not run"
        )
    for kind, noun in (("source", "source file"), ("log", "log")):
        subjects = [subject for subject in result.subjects if subject.kind == kind]
        read = sum(bool(subject.hashes) for subject in subjects)
        parts += [f"{plural(read, noun)} read"] if read else []
        parts += [f"{plural(len(subjects) - read, noun)} skipped"] if read < len(subjects) else []
    return ", ".join(parts) or (
        "no TensorRT calls were found"
        if any(s.kind == "other source" for s in result.subjects)
        else "this machine was examined"
    )


def place(location: Location) -> str:
    """A location in a line, less its excerpt."""
    if location.line:
        return " ".join(filter(None, [f"{location.file}:{location.line}", location.note]))
    tensor = f'"{location.tensor}"' if location.tensor else ""
    name = location.node or ("" if tensor in (location.note or "") else tensor)
    if not name:
        return ": ".join(filter(None, [location.file, location.note]))
    return " ".join(filter(None, [name, location.note, location.file and f"({location.file})"]))


def shown_locations(finding: Finding) -> list[Location]:
    """The locations that add something to the message."""
    return [
        each
        for each in finding.locations
        if each.role == "cause" or each.note or each.line or each.excerpt
    ]


def details(finding: Finding) -> list[tuple[str, str]]:
    """The labelled lines under a finding's message. An empty label continues the line above."""
    lines: list[tuple[str, str]] = []
    for location in shown_locations(finding):
        lines.append((location.role, place(location)))
        lines += [("", f"| {location.excerpt}")] if location.excerpt else []
    lines += [("" if index else "proof", text) for index, text in enumerate(finding.proof)]
    lines.append(("fix", finding.fix))
    lines += [("", f"    {line}") for line in (finding.fix_code or "").splitlines()]
    return [(label, visible(text)) for label, text in lines]


def details_text(finding: Finding) -> str:
    return "\n".join(f"{label:8}{text}" for label, text in details(finding))


def bug_template(environment: Environment) -> list[tuple[str, str]]:
    """The fields of NVIDIA's bug template."""
    packages = dict(environment.packages)

    def copies(*names: str) -> str:
        loaded = [
            each for load in environment.loads for each in load.libraries if each.name in names
        ]
        found = loaded or [each for each in environment.libraries if each.name in names]
        return ", ".join(dict.fromkeys(f"{each.version} ({each.origin})" for each in found))

    tensorrt = ", ".join(
        f"{packages[name]}{label}"
        for name, label in (
            ("tensorrt", ""),
            ("nvidia-tensorrt", ""),
            ("tensorrt-rtx", " (TensorRT-RTX)"),
        )
        if name in packages
    )
    driver = environment.driver or ("installed" if environment.driver_cuda else "")
    fields = {
        "TensorRT Version": tensorrt or copies("TensorRT", "TensorRT-RTX"),
        "NVIDIA GPU": ", ".join(environment.gpus),
        "NVIDIA Driver Version": driver and f"{driver} (up to CUDA {environment.driver_cuda})",
        "CUDA Version": copies("CUDA runtime"),
        "CUDNN Version": copies("cuDNN"),
        "Operating System": environment.system,
        "Python Version": environment.python,
        "Tensorflow Version": packages.get("tensorflow", ""),
        "PyTorch Version": packages.get("torch", ""),
        "Baremetal or Container": "container" if environment.container else "baremetal",
    }
    return [(name, value or "none") for name, value in fields.items()]


def anonymous(result: Result) -> Result:
    """`result` without home folders and the user's name, for a page that others will read."""
    patterns = [(_HOME, "~")]
    with contextlib.suppress(OSError, KeyError, RuntimeError, ImportError):
        if len(Path.home().parts) > 1:
            patterns.insert(
                0, (re.compile(rf"(?<![\w.~-]){re.escape(str(Path.home()))}(?![\w-])"), "~")
            )
        # Only where it is a name: a user can be called "model" or "build".
        user = re.escape(getpass.getuser())
        patterns.append(
            (
                re.compile(rf"(?<=[\\/]){user}(?=[\\/])|(?<=[\w]-){user}(?=[\\/])|\b{user}(?=@)"),
                "USER",
            )
        )

    def scrub(data: Any) -> Any:
        if isinstance(data, dict):
            return {scrub(key): scrub(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(scrub, data))
        for pattern, replacement in patterns if isinstance(data, str) else ():
            data = pattern.sub(replacement, data)
        return data

    return Result.from_dict(scrub(result.to_dict()))
