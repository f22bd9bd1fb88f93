"""Walks a whole file: its top level, and then each function that nothing there has called."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator

from trtdoctor._source.facts import (
    BareBuild,
    Fact,
    ImplicitBatch,
    NegativeSize,
    ProfileClash,
    UnsetAddresses,
    UnsetShapes,
)
from trtdoctor._source.state.scopes import Class, Function
from trtdoctor._source.state.values import Value
from trtdoctor._source.state.walk import Walk
from trtdoctor._source.syntax.tree import Routine, mentioned

from . import calls, statements

# A caller in another file is taken to call in the order that works. The latest step of this list
# that a function takes places it; one that takes none comes just before those that run.
_STEPS = (
    "deserialize_cuda_engine deserializeCudaEngine create_execution_context createExecutionContext"
    " create_builder_config createBuilderConfig",
    "set_optimization_profile_async setOptimizationProfileAsync setOptimizationProfile",
    "set_binding_shape setBindingDimensions set_input_shape setInputShape"
    " add_optimization_profile addOptimizationProfile",
    "set_tensor_address setTensorAddress",
    "get_binding_shape getBindingDimensions get_tensor_shape getTensorShape",
    "",
    "execute_v2 executeV2 execute_async_v2 enqueueV2 execute_async_v3 enqueueV3"
    " build_serialized_network buildSerializedNetwork build_engine buildEngineWithConfig",
)
_NO_STEP = _STEPS.index("")


class _Entries:
    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self._mentions = functools.cache(lambda routine: mentioned(*routine.body))
        self._by_name: dict[str, list[Function]] = {}
        for function in walk.functions.values():
            self._by_name.setdefault(function.routine.name, []).append(function)
            if function.member_of:
                self._by_name.setdefault(function.member_of.name, []).append(function)

    def _reach(self, names: set[str], within: Class | None = None) -> set[str]:
        """`names`, and all that the functions of those names mention in turn."""
        found, pending = set(names), list(names)
        while pending:
            for function in self._by_name.get(name := pending.pop(), ()):
                # A method that names its own class makes a copy, and runs only the constructor.
                if within is None or (
                    function.member_of in (None, *within.lineage())
                    and function.routine.name in (name, "__init__")
                ):
                    pending += self._mentions(function.routine) - found
                    found |= self._mentions(function.routine)
        return found

    def _step(self, function: Function) -> tuple[int, int]:
        names = self._reach(self._mentions(function.routine), function.member_of)
        steps = [step for step, calls_ in enumerate(_STEPS) if not names.isdisjoint(calls_.split())]
        latest = 0 if 0 in steps and len(_STEPS) - 1 not in steps else max(steps, default=_NO_STEP)
        return latest, min(steps, default=_NO_STEP)

    def _is_helper(self, function: Function) -> bool:
        return (function.routine.name, function.member_of) in self._called_within

    @functools.cached_property
    def _called_within(self) -> set[tuple[str, Class | None]]:
        return {
            (name, owner)
            for function in self._walk.functions.values()
            for name in self._mentions(function.routine) - {function.routine.name}
            for owner in (None, *(function.member_of.lineage() if function.member_of else ()))
        }

    def _receivers(self, function: Function) -> list[Value | None]:
        """The objects to call `function` on. A base class's methods serve its subclasses'."""
        walk, owner = self._walk, function.member_of
        if owner is None:
            return [None]
        heirs = [each for each in walk.classes if owner in each.lineage()]
        if not any(each.instances for each in heirs):
            calls.instantiate(walk, heirs[-1], [], {}, defaults=False)
        instances: list[Value | None] = [each for heir in heirs for each in heir.instances]
        return [] if function.routine in walk.visited else instances[-2:]

    def _enter(self, function: Function, receiver: Value | None) -> None:
        calls.follow(self._walk, function, receiver, [], {}, defaults=False)

    def run(self) -> None:
        walk = self._walk
        done: set[Routine] = set()
        while pending := [
            f
            for f in walk.functions.values()
            if f.routine not in walk.visited and f.routine not in done
        ]:
            order = {
                f: (self._is_helper(f), f.member_of is not None, self._step(f)) for f in pending
            }
            tested: tuple[int, set[str]] = (0, set())
            for function in sorted(pending, key=order.__getitem__):
                done.add(function.routine)
                if tested[0] != len(walk.names_under_version_tests):
                    tested = (
                        len(walk.names_under_version_tests),
                        self._reach(walk.names_under_version_tests),
                    )
                if function.routine not in walk.visited:
                    walk.steps = 0
                    names = {
                        function.routine.name,
                        function.member_of.name if function.member_of else "",
                    }
                    with walk.guarded(not tested[1].isdisjoint(names - {""})):
                        for receiver in self._receivers(function):
                            walk.either(
                                functools.partial(self._enter, function, receiver), lambda: None
                            )


def _in_light_of_the_file(walk: Walk) -> Iterator[Fact]:
    """Drops the facts that something elsewhere in the file puts in doubt."""
    seen = walk.seen
    sets_shapes = "sets shapes" in seen or "sets shapes on an unseen context" in seen
    wants_static = "refuses -1" in seen or ("returns on -1" in seen and not sets_shapes)
    for fact in walk.facts:
        if isinstance(fact, UnsetShapes) and fact.kind != "switched":
            doubtful = wants_static or "sets shapes on an unseen context" in seen
        elif isinstance(fact, NegativeSize):
            # Room for one sample is enough for a program that never runs more.
            doubtful = bool(fact.sign_removed_line) and sets_shapes and "sets a batch" not in seen
        elif isinstance(fact, UnsetAddresses):
            doubtful = "sets addresses on an unseen context" in seen
        elif isinstance(fact, BareBuild):
            doubtful = "adds a profile to an unseen config" in seen
        elif isinstance(fact, ProfileClash):
            doubtful = "shares profiles" in seen
        elif isinstance(fact, ImplicitBatch):
            # A file of helpers may offer both ways to run, and leave the choice to its caller.
            offers_both = "runs an explicit batch" in seen and fact.line == seen.get(
                "runs an implicit batch on an unseen context"
            )
            doubtful = offers_both or (
                "builds an implicit batch" in seen and fact.kind != "network"
            )
            fact = fact._replace(explicit=fact.explicit or sets_shapes or "parses ONNX" in seen)
        else:
            doubtful = False
        if not doubtful:
            yield fact


def walk_file(walk: Walk) -> list[Fact]:
    body: list[ast.stmt] = (
        statements.hoist(walk, walk.source.body) if walk.cpp else walk.source.body
    )
    for statement in body:
        walk.steps = 0
        statements.run(walk, [statement])
    _Entries(walk).run()
    return list(_in_light_of_the_file(walk))
