"""Finds the smallest run of a model's nodes whose build fails as the model's does."""

from __future__ import annotations

import bisect
import contextlib
import difflib
import os
import re
import tempfile
from typing import TYPE_CHECKING

from trtdoctor._records.engine import Build, BuildRequest
from trtdoctor._records.model import Culprit, Departure, Part

from .bench import Ask, Bench, Spent, part_request
from .sketch import sketch

if TYPE_CHECKING:
    from trtdoctor._onnx.analyses.parts import Parts

MOST_BUILDS = 24
_MOST_HINTS = 3


def _wording(build: Build) -> str:
    """The first error, less the names and numbers that differ from part to part."""
    return re.sub(r"\{.*\}|\d+", "", build.errors[0])[:300] if build.errors else ""


class FailedBuildSearch:
    def __init__(
        self, request: BuildRequest, failure: Build, bench: Bench, ask: Ask[Parts]
    ) -> None:
        self._request, self._failure, self._bench, self._ask = request, failure, bench, ask
        self._smallest: Part | None = None
        self._smallest_names: list[str] = []
        self._tried: dict[tuple[str, ...], bool] = {}

    def _fails(self, names: list[str], folder: str) -> bool:
        if tuple(names) in self._tried:
            return self._tried[tuple(names)]
        path = os.fsencode(os.path.join(folder, "model.onnx"))
        part = self._ask(lambda parts: parts.write(names, path))
        request = part_request(self._request, part, path)
        build = self._bench.attempt(f"{len(part.nodes)} of the nodes", request).build
        likeness = difflib.SequenceMatcher(None, _wording(build), _wording(self._failure)).ratio()
        fails = build.outcome == self._failure.outcome and likeness > 0.6
        if fails and (self._smallest is None or len(part.nodes) <= len(self._smallest.nodes)):
            self._smallest, self._smallest_names = part, names
        return self._tried.setdefault(tuple(names), fails)

    def _search(self, folder: str) -> None:
        names, errors = self._ask(lambda parts: parts.names()), " ".join(self._failure.errors)
        words = set(re.findall(r"[^\s\[\]{}(),+\"']+", errors.replace("...", " ")))
        # A layer goes by its node's name or output, and may have a number added.
        words |= {re.sub(r"^node_of_|(_\d+)?[.:]?$", "", word) for word in words}
        hinted = self._ask(lambda parts: parts.find(words))
        if any(self._fails([name], folder) for name in hinted[:_MOST_HINTS]):
            return
        ends = range(1, len(names))
        end = 1 + bisect.bisect(ends, False, key=lambda end: self._fails(names[:end], folder))
        # Most failures are one node's, or a few neighbours'.
        for before in (0, 1, 2, 4):
            near = self._ask(lambda parts: parts.around(names[end - 1 : end], before, 0))  # noqa: B023
            if self._fails(near, folder):
                return
        bisect.bisect(
            range(end), False, key=lambda start: not self._fails(names[start:end], folder)
        )

    def _flag_at_fault(self, folder: str) -> str:
        """One without which the smallest part builds, or the model if no part fails."""
        request, path = self._request, os.fsencode(os.path.join(folder, "model.onnx"))
        if self._smallest and request.flags:
            part = self._ask(lambda parts: parts.write(self._smallest_names, path))
            request = part_request(request, part, path)
        for name in request.flags:
            rest = request._replace(flags={k: v for k, v in request.flags.items() if k != name})
            if self._bench.attempt(f"without --{name}", rest).build.has_plan:
                return name
        return ""

    def run(self) -> Departure:
        flag = ""
        with contextlib.suppress(Spent), tempfile.TemporaryDirectory() as folder:
            self._search(folder)
            flag = self._flag_at_fault(folder)
        bench, part, tried = self._bench, self._smallest, len(self._tried)
        found = Departure(cure=flag and f"without --{flag}", builds=bench.builds)
        if part is None:
            step = f"none of {tried} parts of the model fails so"
            return found._replace(steps=(step, *bench.steps))
        *others, node = part.nodes
        before = ", ".join(each.name for each in others[-6:])
        before += f" and {len(others) - 6} more" if len(others) > 6 else ""
        action = f"fails to build behind {before}" if others else "fails to build on its own"
        shapes = {name: each.opt for name, each in part.profiles[0].items()}
        step = f"that is the smallest of {tried} parts tried that fails with this error"
        return found._replace(
            culprit=Culprit(node, action, sketch(node, shapes)),
            pinned_down=not others,
            steps=(step, *bench.steps) if tried > 1 else (),
        )
