"""Both `onnxruntime` and `onnxruntime-gpu` are installed.

The two wheels write to the same folder, so the later one overwrites the earlier, and removing
either breaks the other. GPU providers then vanish without a word. Uninstall both, and install one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtdoctor import Check, Finding, Location

if TYPE_CHECKING:
    from trtdoctor.evidence import Machine

check = Check("onnxruntime-conflict", __doc__, severity="warning")


@check.on_machine
def on_this_machine(machine: Machine) -> Iterator[Finding]:
    packages = dict(machine.environment.packages)
    if {"onnxruntime", "onnxruntime-gpu"} <= packages.keys():
        yield check.finding(
            f"onnxruntime {packages['onnxruntime']} and onnxruntime-gpu "
            f"{packages['onnxruntime-gpu']} overwrite each other",
            fix="Run `pip uninstall onnxruntime onnxruntime-gpu`, then install only one of them.",
            locations=[Location("cause", note="the installed packages")],
        )
