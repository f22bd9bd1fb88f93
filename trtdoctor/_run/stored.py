"""Reads the JSON results that users keep."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from trtdoctor._records.errors import UsageError
from trtdoctor._records.result import Gap, Result, Subject


def _migrated(subject: Subject) -> Subject:
    """The first release told its gaps and guesses only in its stages and notes."""
    if subject.coverage is not None:
        return subject
    if subject.kind == "source" and not subject.hashes:
        gap = Gap("; ".join(subject.assumptions).removeprefix("skipped: "), "source")
        return replace(subject, coverage="left-out", gaps=(gap,))
    main = {"model": "reference", "engine": "engine-run"}.get(subject.kind)
    missed = (each for each in subject.stages if each.stage == main and not each.ran)
    guessed = any(note.startswith("profile --") for note in subject.assumptions)
    return replace(
        subject,
        profiles_guessed=guessed,
        gaps=tuple(Gap(f"{each.stage} did not run: {each.detail}", each.stage) for each in missed),
    )


def load_result(path: Path) -> Result:
    try:
        # Given bytes, json detects the UTF-16 that PowerShell's `>` writes.
        result = Result.from_dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a usable trtdoctor JSON result: {error}") from None
    return replace(result, subjects=tuple(map(_migrated, result.subjects)))


def load_whole_result(path: Path) -> Result:
    """For a verdict to be derived again. A baseline may be pruned by hand, and this may not."""
    result = load_result(path)
    failed = any(map(result.gates, result.findings))
    if (result.verdict == "fail" and not failed) or (
        result.verdict == "incomplete" and not result.incomplete
    ):
        raise UsageError(
            f'{path} is not a whole result: nothing in it explains the verdict "{result.verdict}"'
        )
    return result
