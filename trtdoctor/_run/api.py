"""`trtdoctor.check`, which the command line calls too."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from trtdoctor._options.config import Config, load_config
from trtdoctor._options.settings import Options
from trtdoctor._records.result import Result

from .job import make_job
from .runner import Runner

if TYPE_CHECKING:
    from typing_extensions import Unpack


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
