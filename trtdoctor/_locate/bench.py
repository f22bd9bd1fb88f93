"""Builds variants of a model, within a budget."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from trtdoctor._process.worker import Answer, Progress
from trtdoctor._records.engine import Alone, Attempt, Build, BuildRequest
from trtdoctor._records.errors import Interrupted, Skip
from trtdoctor._records.model import Part

# No further build starts after this.
MOST_SECONDS = 600
MOST_MARKS = 64

Service = TypeVar("Service", covariant=True)
Builder = Callable[[BuildRequest, "bytes | None", "Alone | None"], Attempt]


class Ask(Protocol, Generic[Service]):
    """Puts a question to an object in the onnxruntime process."""

    def __call__(self, question: Callable[[Service], Answer]) -> Answer: ...


class Spent(Exception):
    """The budget is used up."""


class Bench:
    """`steps` are what the searches want to tell of their builds."""

    def __init__(self, builder: Builder, progress: Progress, most_builds: int) -> None:
        self._builder, self._progress, self._most = builder, progress, most_builds
        self._deadline = time.monotonic() + MOST_SECONDS
        self.builds = 0
        self.steps: list[str] = []

    @property
    def builds_left(self) -> int:
        return self._most - self.builds

    def attempt(
        self,
        purpose: str,
        request: BuildRequest,
        feeds: bytes | None = None,
        alone: Alone | None = None,
    ) -> Attempt:
        if not self.builds_left or time.monotonic() > self._deadline:
            limit = f"{MOST_SECONDS // 60} minutes" if self.builds_left else f"{self._most} builds"
            self.steps.append(f"the search stopped at its limit of {limit}")
            raise Spent
        self.builds += 1
        self._progress(f"locating, build {self.builds} of at most {self._most}: {purpose}")
        try:
            return self._builder(request._replace(hashes=()), feeds, alone)
        except Interrupted as error:
            return Attempt(Build("crashed", errors=(str(error),)))
        except Skip as reason:
            return Attempt(Build("built", errors=(str(reason),)))


def why_no_run(attempt: Attempt) -> str:
    """Empty if the engine was built and ran."""
    build, executed = attempt.build, attempt.executed
    if executed and not executed.error:
        return ""
    reasons = (
        [executed.error] if executed else [*build.errors, *(r.reason for r in build.rejections)]
    )
    return f"did not {'run' if build.has_plan else 'build'}: {next(iter(reasons), '')[:200]}"


def part_request(whole: BuildRequest, part: Part, path: bytes) -> BuildRequest:
    # The formats are listed by position, and a part has other inputs and outputs.
    flags = {name: value for name, value in whole.flags.items() if "IOFormats" not in name}
    return BuildRequest(path, part.profiles, part.values, flags)
