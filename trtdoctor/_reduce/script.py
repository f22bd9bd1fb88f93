"""Writes `repro.py`, and runs it."""

from __future__ import annotations

import shlex
import subprocess
import sys
from importlib import resources
from pathlib import Path

import jinja2

from trtdoctor._options import build_flags
from trtdoctor._options.settings import plugin_libraries
from trtdoctor._records.errors import Skip
from trtdoctor._tensorrt.client import BUILD_SECONDS

from .search import Candidate, Kind

SCRIPT = "repro.py"
_MARK = "FAULT: "


def write_script(found: Candidate, kind: Kind, build_command: str | None) -> None:
    """It builds as `build_command`, the trtexec line for the part, says."""
    tool, *words = shlex.split(build_command or "trtexec")
    flags = {name: value for name, _, value in (word[2:].partition("=") for word in words)}
    source = resources.files(__package__).joinpath("repro.py.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    # The user's names enter the script only as literals.
    environment.filters["literal"] = ascii
    text = environment.from_string(source).render(
        kind=kind,
        module="tensorrt_rtx" if tool == "tensorrt_rtx" else "tensorrt",
        flags=flags,
        parse=build_flags,
        profiles=[
            {name: tuple(each) for name, each in (shapes | values).items()}
            for shapes, values in zip(found.part.profiles, found.part.values, strict=True)
        ],
        axes=found.part.batch_axes,
        has_plugins=bool(plugin_libraries(found.settings)),
        has_scales=any("uantizeLinear" in node.op for node in found.part.nodes),
        rtol=found.settings.rtol or (1e-4 if kind == "rows" else 1e-2),
        mark=_MARK,
    )
    (found.folder / SCRIPT).write_text(text, "utf-8")


def run_script(found: Candidate, may_crash: bool) -> str:
    """What it says of the fault. Raises `Skip` if it does not show one."""
    plugins = [str(Path(path).resolve()) for path in plugin_libraries(found.settings)]
    limit = found.settings.timeout or BUILD_SECONDS
    try:
        done = subprocess.run(
            [sys.executable, "-X", "utf8", SCRIPT, *plugins],
            cwd=found.folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise Skip(f"its script passed the {limit:g} s limit; see --timeout") from None
    lines = done.stderr.splitlines()
    if told := [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]:
        return told[0]
    if may_crash and done.returncode not in (0, 1):
        return f"it crashes, with exit code {done.returncode}"
    raise Skip(f"its script does not show the fault: {' '.join(lines[-1:]) or 'it passes'}")
