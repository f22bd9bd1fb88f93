"""Reads the JSON results that users keep."""

from __future__ import annotations

import json
from pathlib import Path

from trtdoctor._records.errors import UsageError
from trtdoctor._records.result import Result


def load_result(path: Path) -> Result:
    try:
        # Given bytes, json detects the UTF-16 that PowerShell's `>` writes.
        return Result.from_dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a usable trtdoctor JSON result: {error}") from None
