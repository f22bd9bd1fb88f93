"""What the builder's objects do: networks, configs, profiles and the build itself."""

from __future__ import annotations

from trtdoctor._source.facts import BareBuild
from trtdoctor._source.state.call_site import Call, method
from trtdoctor._source.state.events import Event
from trtdoctor._source.state.values import LOST, Value, constant, source
from trtdoctor._source.state.walk import Walk

from . import contexts


def _made(kind: str, line: int) -> Value:
    return Value(kind=kind, fields={"<line>": constant(line)})


@method("builder", "create_network createNetwork createNetworkV2")
def _create_network(call: Call, builder: Value) -> Value:
    network, release = _made("network", call.line), call.walk.release
    if (
        (not call.given or call.given[0].integer == 0)
        and release
        and release.api < (10, 0)
        and not call.walk.is_guarded(call.line)
    ):
        network.fields["<implicit>"] = constant(call.name)
    return network


@method("builder", "create_builder_config createBuilderConfig")
def _create_config(call: Call, builder: Value) -> Value:
    return _made("config", call.line)


@method("builder", "create_optimization_profile createOptimizationProfile")
def _create_profile(call: Call, builder: Value) -> Value:
    call.walk.note(Event.MAKES_PROFILE, call.line)
    return _made("profile", call.line)


@method("builder", "setMaxBatchSize")
def _set_max_batch(call: Call, builder: Value) -> None:
    call.walk.note(Event.SETS_MAX_BATCH_SIZE, call.line)


@method("profile", "set_shape setDimensions set_shape_input setShapeValues setShapeValuesV2")
def _shape_profile(call: Call, profile: Value) -> None:
    profile.fields["<shaped>"] = constant(True)


@method("config", "add_optimization_profile addOptimizationProfile")
def _add_profile(call: Call, config: Value) -> None:
    call.walk.note(
        Event.ADDS_PROFILE if "<line>" in config.fields else Event.ADDS_PROFILE_TO_UNSEEN_CONFIG,
        call.line,
    )
    config.fields[f"<profile {call.line}>"] = call.argument(0, "profile")


@method("config", "set_calibration_profile setCalibrationProfile")
def _calibration_profile(call: Call, config: Value) -> None:
    call.walk.note(Event.CALIBRATES_WITH_PROFILE, call.line)


def reshape_input(walk: Walk, shape: Value, line: int) -> None:
    dynamic = any(item.value.integer == -1 for item in shape.items or ())
    walk.note(Event.MAKES_DYNAMIC_INPUT if dynamic else Event.FIXES_INPUT_SHAPE, line)


@method("network", "add_input addInput")
def _add_input(call: Call, network: Value) -> Value:
    if any(item.value.integer == -1 for item in call.argument(2, "shape").items or ()):
        call.walk.note(Event.MAKES_DYNAMIC_INPUT, call.line)
    return source(kind="tensor")


@method("network", "get_input getInput get_output getOutput")
@method("layer", "get_input getInput get_output getOutput")
def _get_tensor(call: Call, owner: Value) -> Value:
    return source(kind="tensor")


@method("network", "get_layer getLayer")
def _get_layer(call: Call, network: Value) -> Value:
    return source(kind="layer")


@method("tensor", "setDimensions")
def _set_dimensions(call: Call, tensor: Value) -> None:
    reshape_input(call.walk, call.argument(0), call.line)


def _bare_build(walk: Walk, line: int, network: Value, config: Value | None) -> BareBuild | None:
    seen = walk.seen
    dynamic = seen.get(Event.MAKES_DYNAMIC_INPUT)
    if Event.FIXES_INPUT_SHAPE in seen and not dynamic:
        return None
    if config is None:
        if Event.ADDS_PROFILE in seen:
            return BareBuild("no-config", line, seen[Event.ADDS_PROFILE], dynamic)
    elif "<line>" not in config.fields or LOST in config.fields:
        return None
    elif added := [
        profile for name, profile in config.fields.items() if name.startswith("<profile")
    ]:
        empty = [
            p
            for p in added
            if "<line>" in p.fields and "<shaped>" not in p.fields and LOST not in p.fields
        ]
        return (
            BareBuild("no-shapes", line, empty[0].fields["<line>"].const, dynamic)
            if empty
            else None
        )
    if (
        "<implicit>" in network.fields
        or Event.FIXES_INPUT_SHAPE in seen
        or (Event.CALIBRATES_WITH_PROFILE in seen and not dynamic)
    ):
        return None
    if Event.ADDS_PROFILE in seen:
        return BareBuild("other-config", line, seen[Event.ADDS_PROFILE], dynamic)
    if Event.MAKES_PROFILE in seen:
        return BareBuild("not-added", line, seen[Event.MAKES_PROFILE], dynamic)
    if not dynamic and ("<parsed>" not in network.fields or Event.EXPORTS_STATIC_MODEL in seen):
        return None
    return BareBuild(
        "max-batch" if Event.SETS_MAX_BATCH_SIZE in seen else "none",
        line,
        seen.get(Event.SETS_MAX_BATCH_SIZE),
        dynamic,
    )


@method(
    "builder", "build_serialized_network buildSerializedNetwork build_engine buildEngineWithConfig"
)
@method("builder", "build_engine_with_config build_cuda_engine buildCudaEngine")
def _build(call: Call, builder: Value) -> Value:
    network = call.argument(0, "network")
    config = None if "uda" in call.name else call.argument(1, "config")
    if "<implicit>" in network.fields and "<parsed>" not in network.fields:
        call.walk.note(Event.BUILDS_IMPLICIT_BATCH, call.line)
    if fact := _bare_build(call.walk, call.line, network, config):
        call.walk.record(fact)
    # With no profile, the build either fails or gives a static engine.
    static = config is None or (
        "<line>" in config.fields
        and LOST not in config.fields
        and not any(name.startswith("<profile") for name in config.fields)
    )
    return source(
        kind="memory" if "erialized" in call.name else "engine",
        fields={contexts.STATIC: True} if static else {},
    )
