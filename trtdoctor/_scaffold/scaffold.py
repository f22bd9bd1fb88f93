"""Writes a runner for one model's tensors and profiles, and one TensorRT release."""

from __future__ import annotations

import json
import shlex
from importlib import resources
from pathlib import Path

import jinja2

from trtdoctor._inputs.readers import Kind, reader_of
from trtdoctor._options.settings import Settings
from trtdoctor._process.worker import Progress
from trtdoctor._records.errors import Skip
from trtdoctor._records.release import Release
from trtdoctor._records.result import Interface
from trtdoctor._records.shapes import CORNERS, trtexec_flags
from trtdoctor.evidence._deployment import Deployment

_DATA_DEPENDENT = frozenset({"NonZero", "NonMaxSuppression"})


def _comment(text: str) -> str:
    """`text` with nothing that could end the comment."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _literal(text: str) -> str:
    # JSON would write a character beyond 16 bits as two, which Python keeps apart.
    return json.dumps(text) if text.isascii() else ascii(text)


def _commands(
    model: str, interface: Interface, release: Release | None, fp16: bool
) -> list[list[str]]:
    engine = f"{Path(model).stem}.engine"
    half = ["--fp16"] if fp16 and not (release and release.api >= (11, 0)) else []
    tool = "tensorrt_rtx" if release and release.rtx else "trtexec"
    commands = [
        [tool, f"--onnx={model}", f"--saveEngine={engine}", *half, *trtexec_flags(interface)]
    ]
    if len(interface.profiles) > 1 and release and release.api < (10, 0):
        shapes = [
            word
            for profile in interface.profiles
            for position, corner in enumerate(CORNERS)
            for word in (
                f"--trt-{corner}-shapes",
                *(
                    f"{t.name}:{list(profile[t.name][position])}".replace(", ", ",")
                    for t in interface.dynamic_inputs
                ),
            )
        ]
        commands.append(["polygraphy", "convert", model, "-o", engine, *half, *shapes])
    return commands


def render(
    file: str,
    interface: Interface,
    release: Release | None,
    *,
    fp16: bool = False,
    data_dependent: bool = False,
) -> str:
    environment = jinja2.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(comment=_comment, literal=_literal, quote=shlex.quote)
    template = resources.files(__package__).joinpath("runner.py.jinja").read_text("utf-8")
    by_index = bool(release and release.api < (8, 5))
    return environment.from_string(template).render(
        interface=interface,
        release=release,
        by_index=by_index,
        data_dependent=data_dependent and not by_index,
        commands=_commands(file, interface, release, fp16),
    )


def scaffold(path: Path, settings: Settings, progress: Progress) -> tuple[str, list[Path]]:
    """The runner, and the model's data files. Raises `Skip` if the tensors cannot be known."""
    is_plan = reader_of(path).kind is Kind.PLAN
    with Deployment(
        None if is_plan else path, path if is_plan else None, settings, progress
    ) as deployment:
        model = deployment.model
        if model is None:
            data_dependent = True
        else:
            if flaw := model.flaw:
                raise Skip(flaw.message)
            for problem in model.profile_problems:
                raise Skip(problem.detail)
            _ = model.profiles
            data_dependent = any(node.op in _DATA_DEPENDENT for node in model.nodes)
        name = f"{path.stem}.onnx" if is_plan else path.name
        runner = render(
            name,
            deployment.interface,
            deployment.target,
            fp16=settings.fp16,
            data_dependent=data_dependent,
        )
        return runner, list(map(Path, model.summary.data_files)) if model else []
