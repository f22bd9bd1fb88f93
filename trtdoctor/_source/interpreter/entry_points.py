"""Walks a whole file: its top level, and then each function that nothing there has called."""

from __future__ import annotations

import ast
import enum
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
from trtdoctor._source.state.events import Event
from trtdoctor._source.state.scopes import Class, Function
from trtdoctor._source.state.values import Value
from trtdoctor._source.state.walk import Walk
from trtdoctor._source.syntax.tree import Routine, mentioned

from . import calls, statements


class _Step(enum.IntEnum):
    """The order that works, in which a caller in another file is taken to call."""

    CREATE = enum.auto()
    SELECT_PROFILE = enum.auto()
    SET_SHAPES = enum.auto()
    SET_ADDRESSES = enum.auto()
    READ_SHAPES = enum.auto()
    OTHER = enum.auto()
    RUN = enum.auto()


# The latest step that a function takes places it.
_CALLS = {
    _Step.CREATE: "deserialize_cuda_engine deserializeCudaEngine create_execution_context"
    " createExecutionContext create_builder_config createBuilderConfig",
    _Step.SELECT_PROFILE: "set_optimization_profile_async setOptimizationProfileAsync"
    " setOptimizationProfile",
    _Step.SET_SHAPES: "set_binding_shape setBindingDimensions set_input_shape setInputShape"
    " add_optimization_profile addOptimizationProfile",
    _Step.SET_ADDRESSES: "set_tensor_address setTensorAddress",
    _Step.READ_SHAPES: "get_binding_shape getBindingDimensions get_tensor_shape getTensorShape",
    _Step.RUN: "execute_v2 executeV2 execute_async_v2 enqueueV2 execute_async_v3 enqueueV3"
    " build_serialized_network buildSerializedNetwork build_engine buildEngineWithConfig",
}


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
        steps = [step for step, called in _CALLS.items() if not names.isdisjoint(called.split())]
        only_creates = _Step.CREATE in steps and _Step.RUN not in steps
        latest = _Step.CREATE if only_creates else max(steps, default=_Step.OTHER)
        return latest, min(steps, default=_Step.OTHER)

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
                    walk.start_entry_point()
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
    sets_shapes = Event.SETS_SHAPES in seen or Event.SETS_SHAPES_ON_UNSEEN_CONTEXT in seen
    wants_static = Event.REFUSES_DYNAMIC_AXIS in seen or (
        Event.RETURNS_ON_DYNAMIC_AXIS in seen and not sets_shapes
    )
    for fact in walk.facts.values():
        if isinstance(fact, UnsetShapes) and fact.kind != "switched":
            doubtful = wants_static or Event.SETS_SHAPES_ON_UNSEEN_CONTEXT in seen
        elif isinstance(fact, NegativeSize):
            # Room for one sample is enough for a program that never runs more.
            doubtful = bool(fact.sign_removed_line) and sets_shapes and Event.SETS_BATCH not in seen
        elif isinstance(fact, UnsetAddresses):
            doubtful = Event.SETS_ADDRESSES_ON_UNSEEN_CONTEXT in seen
        elif isinstance(fact, BareBuild):
            doubtful = Event.ADDS_PROFILE_TO_UNSEEN_CONFIG in seen
        elif isinstance(fact, ProfileClash):
            doubtful = Event.SHARES_PROFILES in seen
        elif isinstance(fact, ImplicitBatch):
            # A file of helpers may offer both ways to run, and leave the choice to its caller.
            offers_both = Event.RUNS_EXPLICIT_BATCH in seen and fact.line == seen.get(
                Event.RUNS_IMPLICIT_BATCH_ON_UNSEEN_CONTEXT
            )
            doubtful = offers_both or (
                Event.BUILDS_IMPLICIT_BATCH in seen and fact.kind != "network"
            )
            fact = fact._replace(explicit=fact.explicit or sets_shapes or Event.PARSES_ONNX in seen)
        else:
            doubtful = False
        if not doubtful:
            yield fact


def walk_file(walk: Walk) -> list[Fact]:
    body: list[ast.stmt] = (
        statements.hoist(walk, walk.source.body) if walk.cpp else walk.source.body
    )
    for statement in body:
        walk.start_entry_point()
        statements.run(walk, [statement])
    _Entries(walk).run()
    return list(_in_light_of_the_file(walk))
