"""The commands that write a cure: fix and scaffold."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from trtdoctor._records.errors import Skip

from .check import backend_options, data_options, host_code_option, target_option
from .command import TENSORRT, option
from .output import FILE
from .shape_flags import ShapeCommand, given, shape_options
from .terminal import printable, say

_EXISTING_FILE = click.Path(path_type=Path, dir_okay=False, exists=True)


@click.command(cls=ShapeCommand, short_help="Make a baked batch dynamic, and prove the result.")
@click.argument("model", type=_EXISTING_FILE)
@click.option("-o", "--output", required=True, type=FILE, help="Where to write the repaired model.")
@click.option("--dynamic-batch", is_flag=True, help="Also open the batch axis of static inputs.")
@shape_options
@data_options
@backend_options
def fix(model: Path, output: Path, dynamic_batch: bool, **options: Any) -> None:
    """Rewrites the constants that tie MODEL to its traced batch size.

    The result is written only if each row, at several batch sizes, equals the original's answer.
    Otherwise the exit code is 1, and the node that needs a change at the source is named.
    """
    from trtdoctor._options.settings import Settings, read_options
    from trtdoctor._repair.fix import fix as repair_model

    repair = repair_model(
        model, output, Settings(**read_options(given(options))), dynamic_batch, say
    )
    if repair.refusal:
        culprit = f"{repair.node.name} " if repair.node else ""
        click.echo(printable(f"Cannot repair {model}: {culprit}{repair.refusal}."))
        click.echo(
            "Nothing was written." + " That node needs a change at the source." * bool(repair.node)
        )
        raise click.exceptions.Exit(1)
    if not repair.edits:
        click.echo(printable(f"{model} already follows the batch. Nothing was written."))
        return
    for edit in repair.edits:
        click.echo(f"edit    {printable(edit)}")
    click.echo(f"proof   equal to the original at batch {repair.traced}")
    click.echo(
        f"        each row is the original's answer at batch {', '.join(map(str, repair.batches))}"
    )
    click.echo(f"        {printable(repair.parser)}")
    click.echo(printable(f"wrote   {output}"))


@click.command(cls=ShapeCommand, short_help="Write a correct Python runner for a model or engine.")
@click.argument("model", type=_EXISTING_FILE, metavar="MODEL_OR_ENGINE")
@click.option("-o", "--output", required=True, type=FILE, help="Where to write the runner.")
@shape_options
@target_option
@option(TENSORRT, "--fp16", is_flag=True, default=None, help="Put --fp16 into the build command.")
@backend_options
@host_code_option
def scaffold(model: Path, output: Path, **options: Any) -> None:
    """Writes a runner that chooses a profile by shape and sizes its buffers from the context.

    Reading an engine's tensors needs a GPU. Reading a model's does not.
    """
    from trtdoctor._files.writing import output_file, refuse_overwrite
    from trtdoctor._options.settings import Settings, read_options
    from trtdoctor._scaffold.scaffold import scaffold as write_runner

    refuse_overwrite(output, model)
    try:
        runner = write_runner(model, Settings(**read_options(given(options))), say)
    except Skip as reason:
        say(f"cannot write a runner for {model}: {reason}")
        raise click.exceptions.Exit(1) from None
    with output_file(output) as file:
        file.write(runner.encode())
    click.echo(printable(f"wrote {output}"))
