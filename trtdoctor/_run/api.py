"""`trtdoctor.check`, which the command line calls too."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtdoctor._inputs.gathering import gather
from trtdoctor._options.config import Config, load_config
from trtdoctor._options.settings import Options, read_options
from trtdoctor._records.errors import UsageError
from trtdoctor._records.result import Result

from .runner import Job, Runner

if TYPE_CHECKING:
    from typing_extensions import Unpack


def make_job(
    paths: Sequence[Path],
    options: Mapping[str, Any],
    config: Config,
    command: str,
    progress: Callable[[str], None],
) -> Job:
    overrides = read_options(options)
    paths = paths or config.default_paths()
    if not paths:
        raise UsageError(
            "nothing to check: name a model, an engine, source code or a log, "
            "or set paths in trtdoctor.toml"
        )
    inputs = gather(paths)
    deployments = list(inputs.deployments)
    for index, (model, plan) in enumerate(deployments):
        if model and not plan and (plan := config.engine_for(model)):
            if not plan.is_file():
                raise UsageError(f"no such file: {plan}")
            deployments[index] = (model, plan)
    settings = config.settings(overrides)
    return Job(
        inputs._replace(deployments=deployments),
        settings,
        lambda path: config.settings(overrides, path),
        command,
        progress,
        config.check_ids(),
    )


def check(
    *paths: str | os.PathLike[str],
    config: str | os.PathLike[str] | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Unpack[Options],
) -> Result:
    """Checks models, engines, source files or folders, and logs, in any mix.

    `options` are the flags of `trtdoctor check`, with underscores. A configuration file is read
    only if `config` names one. Nothing is printed and no report is written. A wrong option or a
    missing file raises `UsageError`; an unreadable model is a finding.
    """
    files = [Path(path) for path in paths]
    arguments = [*(repr(str(path)) for path in files), *(f"{k}={v!r}" for k, v in options.items())]
    command = f"trtdoctor.check({', '.join(arguments)})"
    loaded = load_config(Path(config)) if config else Config()
    return Runner(make_job(files, options, loaded, command, progress or (lambda _: None))).run()
