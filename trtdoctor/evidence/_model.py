"""An ONNX model: its graph, its runs under onnxruntime, and what TensorRT makes of it."""

from __future__ import annotations

import itertools
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from trtdoctor._files.names import display_path, sha256
from trtdoctor._onnx.client import reference_worker
from trtdoctor._options.build_flags import Recipe, as_words, resolve
from trtdoctor._options.settings import Settings, given_flags
from trtdoctor._process.worker import Answer, IdleChildren, Progress
from trtdoctor._records.batch_axes import hypotheses, with_axes
from trtdoctor._records.engine import Alone, Attempt, Backend, Build, BuildRequest
from trtdoctor._records.errors import Interrupted, NotApplicable, Skip
from trtdoctor._records.lazy import once, optional
from trtdoctor._records.model import (
    BatchFault,
    Case,
    Departure,
    Flaw,
    HiddenFaults,
    ModelInputs,
    Node,
    Overflow,
    RowStudy,
    Summary,
    Survey,
    Tolerance,
)
from trtdoctor._records.profiles import ProfileProblem, at_corner, resolve_profiles, split_values
from trtdoctor._records.result import Interface, OutputRun, Profile, Range, Run, Shape
from trtdoctor._records.shapes import ProfileRequest, trtexec_flags
from trtdoctor._tensorrt.client import BUILD_SECONDS, STEP_SECONDS, TensorRT

if TYPE_CHECKING:
    from trtdoctor._locate.bench import Ask, Bench
    from trtdoctor._onnx.analyses.parts import Parts
    from trtdoctor._onnx.service import ReferenceService


class Model:
    """An ONNX model. `file` is its name in results."""

    path: Path
    file: str
    settings: Settings

    def __init__(
        self,
        path: Path,
        settings: Settings,
        tensorrt: TensorRT,
        progress: Progress,
        engine_profiles: Callable[[], tuple[Profile, ...]],
        idle: IdleChildren | None,
    ) -> None:
        self.path, self.file, self.settings = path, display_path(path), settings
        self._tensorrt, self._progress, self._engine_profiles = tensorrt, progress, engine_profiles
        self._worker = reference_worker(path, settings, progress, idle)
        self._worker.start()
        self._digest, self._build_timed_out = sha256(path), False

    def _ask(self, question: Callable[[ReferenceService], Answer], doing: str) -> Answer:
        return self._worker.call(question, doing=doing, limit=self.settings.timeout or STEP_SECONDS)

    def _ask_of_runs(self, question: Callable[[ReferenceService], Answer], doing: str) -> Answer:
        """Raises `Skip` for a model on which no inputs run."""
        _ = self.inputs
        return self._ask(question, doing)

    @once
    def _summary(self) -> Summary | Flaw:
        return self._ask(lambda child: child.summary(), "reading the model")

    @property
    def summary(self) -> Summary:
        """The exporter, opset and precision."""
        if isinstance(self._summary, Flaw):
            raise Skip("the model is invalid")
        return self._summary

    @property
    def interface(self) -> Interface:
        """The inputs and outputs, as the file declares them."""
        return self.summary.interface

    @once
    def nodes(self) -> tuple[Node, ...]:
        """Every node in topological order, those of If and Loop bodies and functions included."""
        _ = self.summary
        return self._ask(lambda child: child.nodes(), "reading the model")

    @once
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of the file and of each external data file."""
        data_files = () if isinstance(self._summary, Flaw) else self._summary.data_files
        return {self.file: self._digest} | {
            display_path(Path(f)): sha256(Path(f)) for f in data_files
        }

    @once
    def flaw(self) -> Flaw | None:
        """Why the model cannot be read or run at all."""
        found = self._summary if isinstance(self._summary, Flaw) else self._inputs
        return found if isinstance(found, Flaw) else None

    @once
    def _resolved(self) -> tuple[tuple[Profile, ...], tuple[ProfileProblem, ...]]:
        requests, _ = split_values(self.settings.profiles, self.summary)
        return resolve_profiles(requests, self._with_likeliest_axes())

    def _with_likeliest_axes(self) -> Interface:
        axes = hypotheses(self.interface.inputs, self.settings.batch_axis)[0][0]
        return self.interface._replace(inputs=with_axes(self.interface.inputs, axes))

    @property
    def profile_problems(self) -> tuple[ProfileProblem, ...]:
        """What is wrong with the shape flags."""
        return self._resolved[1]

    @once
    def given_profiles(self) -> tuple[Profile, ...]:
        """The engine's profiles where they fit this model, else the valid ones of the flags."""
        requests = [
            ProfileRequest(*(at_corner(profile, i) for i in range(3)))
            for profile in self._engine_profiles()
        ]
        return resolve_profiles(requests, self.interface)[0] or self._resolved[0]

    @once
    def _inputs(self) -> ModelInputs | Flaw:
        return self._ask(lambda child: child.inputs(self.given_profiles), "finding inputs that run")

    @property
    def inputs(self) -> ModelInputs:
        """The batch axes and sizes with which the model is run."""
        if isinstance(self._inputs, Flaw):
            raise Skip("the model is invalid")
        return self._inputs

    @once
    def profiles(self) -> tuple[Profile, ...]:
        """The profiles to build with: those given, else one over the batch sizes checked."""
        if self.given_profiles or not self.interface.dynamic_inputs:
            return self.given_profiles
        if self.settings.profiles:
            raise Skip("none of the profiles is valid")
        try:
            inputs = self.inputs
        except Skip:
            # Where only the batch is dynamic, a profile needs no run.
            tensors = self._with_likeliest_axes().inputs
            free = (
                t
                for t in tensors
                for a, size in enumerate(t.shape or "?")
                if isinstance(size, str) and a != t.batch_axis
            )
            if any(free) or isinstance(self._summary, Flaw):
                raise
            inputs = ModelInputs(
                tensors,
                {
                    t.name: tuple(s if isinstance(s, int) else 1 for s in t.shape or ())
                    for t in tensors
                },
            )
        sizes = self.settings.batch_sizes or (1, 2, 4)
        corners = [inputs.at(batch) for batch in (sizes[0], sizes[len(sizes) // 2], sizes[-1])]
        return ({t.name: Range(*(shapes[t.name] for shapes in corners)) for t in inputs.tensors},)

    @once
    def survey(self) -> Survey:
        """The reference runs, and what onnxruntime could not run."""
        return self._ask_of_runs(
            lambda child: child.survey(self.given_profiles), "running the reference"
        )

    @property
    def runs(self) -> tuple[Run, ...]:
        """onnxruntime's output shapes, or its error, at each batch size and profile corner."""
        return self.survey.runs

    @once
    def _tensor_shapes(self) -> dict[str, dict[int, Shape]]:
        return self._ask_of_runs(
            lambda child: child.tensor_shapes(self.given_profiles), "tracing shapes"
        )

    def shapes(self, tensor: str) -> dict[int, Shape]:
        """The real shape of any tensor, by batch size. A model with no batch has the one key 1."""
        if tensor not in self._tensor_shapes:
            raise Skip(f'onnxruntime computed no tensor "{tensor}"')
        return dict(self._tensor_shapes[tensor])

    def _require_batch(self) -> None:
        if not self.inputs.batched:
            hint = "; name it with --batch-axis" if self.interface.dynamic_inputs else ""
            raise NotApplicable(f"no input has a dynamic batch axis{hint}")

    @once
    def batch_faults(self) -> tuple[BatchFault, ...]:
        """The nodes at which the batch is lost."""
        self._require_batch()
        return self._ask_of_runs(
            lambda child: child.batch_faults(self.given_profiles), "tracing the batch"
        )

    @once
    def row_study(self) -> RowStudy:
        """The nodes at which rows come to depend on each other."""
        self._require_batch()
        return self._ask_of_runs(
            lambda child: child.row_study(self.given_profiles), "comparing rows"
        )

    @once
    def hidden_faults(self) -> HiddenFaults:
        """The faults that those of `batch_faults` and `row_study` keep from showing."""
        self._require_batch()
        return self._ask_of_runs(
            lambda child: child.hidden_faults(self.given_profiles), "looking behind a fault"
        )

    @once
    def overflows(self) -> tuple[Overflow, ...]:
        """The nodes whose values leave FP16's range and harm an output."""
        return self._ask_of_runs(
            lambda child: child.overflows(self.given_profiles), "simulating FP16"
        )

    @property
    def backend(self) -> Backend:
        """The TensorRT that parses and builds it."""
        return self._tensorrt.backend

    @property
    def stand_in(self) -> bool:
        """Whether the TensorRT that judges the model is not the one that it is meant for."""
        target, release = self.settings.target, self.backend.release
        return release.rtx != bool(target and target.rtx) or bool(
            target and target.api[0] != release.api[0]
        )

    @once
    def _values(self) -> tuple[Profile, ...]:
        """For each profile, the values that it allows the inputs that hold shapes."""
        requests, values = split_values(self.settings.profiles, self.summary)
        interface = self._with_likeliest_axes()
        given = [
            v for r, v in zip(requests, values, strict=True) if resolve_profiles([r], interface)[0]
        ]
        guessed = optional(
            lambda: self._ask_of_runs(
                lambda child: child.small_integer_inputs(self.given_profiles), "generating inputs"
            )
        )
        fixed = {name: Range(each, each, each) for name, each in (guessed or {}).items()}
        return tuple(fixed | each for each in given or [{}])

    @once
    def _recipe(self) -> Recipe:
        return resolve(given_flags(self.settings), self.backend.release, self.summary.types)

    @once
    def _request(self) -> BuildRequest:
        _ = self.summary
        self._tensorrt.start()
        profiles = optional(lambda: self.profiles)
        hashes = tuple(self.hashes.values())
        path = os.fsencode(self.path)
        return BuildRequest(path, profiles, self._values, self._recipe.flags, hashes=hashes)

    @once
    def _building(self) -> Callable[[], Build]:
        request = self._request
        self._progress(f"building {self.file} with {self.backend.release}")
        return self._tensorrt.submit(
            lambda child: child.build(request), doing="building the engine", limit=BUILD_SECONDS
        )

    @once
    def build(self) -> Build:
        """The parser's and the builder's verdict."""
        waiting, recipe = self._building, self._recipe
        try:
            build = waiting()
        except Interrupted as error:
            self._build_timed_out = error.timed_out
            build = Build("crashed", errors=(str(error),))
        return build._replace(
            fp16=build.has_plan and "fp16" in recipe.flags,
            flags=tuple(as_words(recipe.flags)),
            unhonoured=recipe.unhonoured + build.unhonoured,
        )

    def _bench(self, most_builds: int) -> Bench:
        from trtdoctor._locate.bench import Bench

        def attempt(request: BuildRequest, feeds: bytes | None, alone: Alone | None) -> Attempt:
            return self._tensorrt.submit(
                lambda child: child.attempt(request, feeds, alone),
                doing="building a probe",
                limit=BUILD_SECONDS,
            )()

        if not self.settings.locate:
            raise NotApplicable("--no-locate was given")
        return Bench(attempt, self._progress, most_builds)

    @once
    def _corners(self) -> list[Case]:
        """The min, opt and max of each profile in turn."""
        declared = {t.name: tuple(t.shape or ()) for t in self.interface.inputs if not t.dynamic}
        static = cast(dict[str, Shape], declared)
        return [
            Case(static | at_corner(profile, i), at_corner(values, i))
            for profile, values in zip(self.profiles or [{}], itertools.cycle(self._values))
            for i in range(3)
        ]

    def _ask_parts(self, corners: Sequence[Case], case: Case) -> Ask[Parts]:
        return lambda question: self._ask(
            lambda child: question(child.parts(self.given_profiles, corners, case)),
            "cutting a part out of the model",
        )

    @once
    def failing_part(self) -> Departure:
        """The smallest part whose build fails as the model's does. It takes further builds."""
        from trtdoctor._locate.failed_build import MOST_BUILDS, FailedBuildSearch

        if self.build.outcome not in ("failed", "crashed") or self._build_timed_out:
            raise NotApplicable("the builder did not fail")
        ask = self._ask_parts(self._corners, self._corners[1])
        return FailedBuildSearch(self._request, self.build, self._bench(MOST_BUILDS), ask).run()

    def shape_flags(self) -> str:
        """The profiles, as flags of trtexec and of trtdoctor, quoted for a shell."""
        names = self.summary.shape_inputs
        values = (
            [{n: each[n] for n in names if n in each} for each in self._values] if names else []
        )
        return shlex.join(trtexec_flags(self.interface._replace(profiles=self.profiles), values))

    def build_command(self, flags: Sequence[str] | None = None) -> str:
        """The trtexec line that builds this model as it was built here, or with other `flags`."""
        release, settings = self.backend.release, self.settings
        static = "--staticPlugins" if release.api >= (8, 6) else "--plugins"
        dynamic = "--dynamicPlugins" if release.api >= (8, 6) else "--plugins"
        words = [
            "tensorrt_rtx" if release.rtx else "trtexec",
            f"--onnx={self.file}",
            *(as_words(self._recipe.flags) if flags is None else flags),
            *(f"{static}={display_path(path)}" for path in settings.plugins),
            *(f"{dynamic}={display_path(path)}" for path in settings.dynamic_plugins),
        ]
        return f"{shlex.join(words)} {optional(self.shape_flags) or ''}".strip()

    def _feeds(self, case: Case) -> bytes:
        return self._ask_of_runs(
            lambda child: child.feeds(self.given_profiles, case), "generating inputs"
        )

    def _compare(self, case: Case, produced: bytes, tolerance: Tolerance) -> tuple[OutputRun, ...]:
        return self._ask_of_runs(
            lambda child: child.judge(self.given_profiles, case, tolerance).verdict(produced),
            "comparing outputs",
        )

    @once
    def _selects(self) -> bool:
        return self._ask(lambda child: child.selects(), "reading the model")

    def _close(self) -> None:
        self._worker.close()
