"""Finds the smallest run of a model's nodes whose build fails as the model's does."""

from __future__ import annotations

import bisect
import contextlib
import difflib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trtdoctor._options.build_flags import Flags
from trtdoctor._records.engine import Build, BuildRequest
from trtdoctor._records.model import Culprit, Departure, Part
from trtdoctor._records.release import Release

from .bench import Ask, Bench, Spent, part_request
from .sketch import sketch

if TYPE_CHECKING:
    from trtdoctor._onnx.analyses.parts import Parts

MOST_BUILDS = 24
_MOST_HINTS = 3
_NO_LIBRARIES = "-CUDNN,-CUBLAS,-CUBLAS_LT"


def _wording(build: Build) -> str:
    """The first error, less the names and numbers that differ from part to part."""
    return re.sub(r"\{.*\}|\d+", "", build.errors[0])[:300] if build.errors else ""


class FailedBuildSearch:
    def __init__(
        self, request: BuildRequest, release: Release, failure: Build, bench: Bench, ask: Ask[Parts]
    ) -> None:
        self._request, self._failure, self._bench, self._ask = request, failure, bench, ask
        self._release, self._is_general = release, False
        self._smallest: Part | None = None
        self._smallest_names: list[str] = []
        self._tried: dict[tuple[str, ...], bool] = {}

    def _fails_alike(self, purpose: str, request: BuildRequest) -> bool:
        build = self._bench.attempt(purpose, request).build
        likeness = difflib.SequenceMatcher(None, _wording(build), _wording(self._failure)).ratio()
        return build.outcome == self._failure.outcome and likeness > 0.6

    def _control(self, path: bytes) -> BuildRequest:
        return part_request(self._request, self._ask(lambda parts: parts.write_control(path)), path)

    def _fails(self, names: list[str], path: bytes) -> bool:
        if tuple(names) in self._tried:
            return self._tried[tuple(names)]
        part = self._ask(lambda parts: parts.write(names, path))
        request = part_request(self._request, part, path)
        fails = self._fails_alike(f"{len(part.nodes)} of the nodes", request)
        if fails and (self._smallest is None or len(part.nodes) <= len(self._smallest.nodes)):
            self._smallest, self._smallest_names = part, names
        return self._tried.setdefault(tuple(names), fails)

    def _search(self, path: bytes) -> None:
        names, errors = self._ask(lambda parts: parts.names()), " ".join(self._failure.errors)
        words = set(re.findall(r"[^\s\[\]{}(),+\"']+", errors.replace("...", " ")))
        # A layer goes by its node's name or output, and may have a number added.
        words |= {re.sub(r"^node_of_|(_\d+)?[.:]?$", "", word) for word in words}
        hinted = self._ask(lambda parts: parts.find(words))
        if any(self._fails([name], path) for name in hinted[:_MOST_HINTS]):
            return
        ends = range(1, len(names))
        end = 1 + bisect.bisect(ends, False, key=lambda end: self._fails(names[:end], path))
        # Most failures are one node's, or a few neighbours'.
        for before in (0, 1, 2, 4):
            near = self._ask(lambda parts: parts.around(names[end - 1 : end], before, 0))  # noqa: B023
            if self._fails(near, path):
                return
        bisect.bisect(range(end), False, key=lambda start: not self._fails(names[start:end], path))

    def _other_flags(self, flags: Flags) -> Iterator[tuple[str, Flags]]:
        for name in flags:
            yield f"without --{name}", {key: value for key, value in flags.items() if key != name}
        if self._release.api < (10, 0) and flags.get("tacticSources") != _NO_LIBRARIES:
            yield f"with --tacticSources={_NO_LIBRARIES}", {**flags, "tacticSources": _NO_LIBRARIES}

    def _cure(self, path: bytes) -> str:
        """A change of flags with which the smallest thing that fails builds."""
        request = self._control(path) if self._is_general else self._request
        if self._smallest:
            part = self._ask(lambda parts: parts.write(self._smallest_names, path))
            request = part_request(request, part, path)
        for change, flags in self._other_flags(request.flags):
            if self._bench.attempt(change, request._replace(flags=flags)).build.has_plan:
                return change
        return ""

    def run(self) -> Departure:
        cure = ""
        with contextlib.suppress(Spent), tempfile.TemporaryDirectory() as folder:
            path = os.fsencode(os.path.join(folder, "model.onnx"))
            self._is_general = self._fails_alike("a model of our own", self._control(path))
            if not self._is_general:
                self._search(path)
            cure = self._cure(path)
        bench, part, tried = self._bench, self._smallest, len(self._tried)
        found = Departure(cure=cure, builds=bench.builds)
        if self._is_general:
            step = "one small convolution fails in the same way, so the model is not the cause"
            return found._replace(cause="setup", steps=(step,))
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
