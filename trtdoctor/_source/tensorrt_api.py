"""What TensorRT's own functions, methods and properties do, in both languages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from . import contexts
from .api_names import KIND_BY_MEMBER, KIND_BY_TYPE, LIFETIMES, Lifetime
from .facts import ApiUse, BareBuild, ImplicitBatch, Side, tensors_of
from .values import (
    ASSUMED,
    ELEMENT_SIZE,
    ENGINE_SHAPE,
    LOST,
    RESOLVED,
    UNKNOWN,
    VERSION,
    Item,
    MaxBatch,
    Negative,
    Value,
    collection,
    constant,
    derived,
    source,
)
from .walk import Walk

if TYPE_CHECKING:
    from .library import Call

# Engines, contexts and users' classes all have these, so the name alone identifies nothing.
SHARED_MEMBERS = frozenset(
    {"get_binding_shape", "getBindingDimensions", "get_tensor_shape", "getTensorShape", "max_batch_size",
     "getMaxBatchSize", "num_optimization_profiles", "getNbOptimizationProfiles", "get_tensor_name", "enqueue", "execute",
     "create_network", "build_engine", "max_workspace_size"}
)  # fmt: skip
_KINDS = frozenset({*KIND_BY_TYPE.values(), "tensor"})
_FACTORIES = {
    "createInferBuilder": "builder", "createInferRuntime": "runtime", "Builder": "builder", "Runtime": "runtime",
    "engine_from_bytes": "engine", "engine_from_network": "engine",
}  # fmt: skip
_COUNTS = {
    "num_bindings": "bindings", "getNbBindings": "bindings", "num_io_tensors": "bindings", "getNbIOTensors": "bindings",
    "num_optimization_profiles": "profiles", "getNbOptimizationProfiles": "profiles",
}  # fmt: skip

_Handler = Callable[["Call", Value], Value | None]
_METHODS: dict[tuple[str, str], _Handler] = {}


def _method(kind: str, names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _METHODS.update({(kind, name): handler for name in names.split()})
        return handler

    return register


def _lifetime(walk: Walk, owner: str, name: str) -> Lifetime | None:
    language = walk.source.language
    return LIFETIMES.get((language, owner, name)) or (
        LIFETIMES.get((language, "any", name)) if owner in _KINDS else None
    )


def _used(walk: Walk, owner: str, name: str, line: int) -> None:
    walk.note("uses TensorRT", line)
    if (lifetime := _lifetime(walk, owner, name)) and not walk.is_guarded(line):
        shown = (
            f"assigning to {name[:-1]}"
            if name.endswith("=")
            else f"{owner}.{name}"
            if owner[0].isupper()
            else name
        )
        walk.record(ApiUse(line, shown.replace(".", "::") if walk.cpp else shown, *lifetime))


def _owner_name(value: Value) -> str:
    return (
        value.kind
        if value.kind in _KINDS
        else value.name
        if value.path.startswith("tensorrt")
        else ""
    )


def has_member(walk: Walk, owner: Value, member: Value) -> Value:
    name = str(member.const)
    lifetime = _lifetime(walk, _owner_name(owner) or KIND_BY_MEMBER.get(name, ""), name)
    about_tensorrt = lifetime or _owner_name(owner) or name in SHARED_MEMBERS
    present = lifetime.covers(walk.release.api) if lifetime and walk.release else UNKNOWN
    return Value(present, frozenset([VERSION] if about_tensorrt else []))


def global_name(walk: Walk, path: str, line: int) -> Value:
    """A qualified name that the file does not define, such as an enumerator."""
    *_, owner, name = ["", *path.split(".")]
    if owner in ("BuilderFlag", "NetworkDefinitionCreationFlag", "PreviewFeature", "tensorrt"):
        _used(walk, owner, name, line)
    if "PROFILE_SHARING" in name:
        walk.note("shares profiles", line)
    if owner == "TensorIOMode":
        return constant(name.removeprefix("k").lower())
    if name == "__version__":
        known = walk.release and not walk.release.rtx and len(walk.release.numbers) > 1
        text = (
            ".".join(map(str, (*walk.release.numbers, 0)[:3]))
            if walk.release and known
            else UNKNOWN
        )
        return Value(text, frozenset([VERSION]))
    return Value(path=path)


def _count(owner: Value, name: str, line: int) -> Value | None:
    if owner.kind == "engine" and name in ("max_batch_size", "getMaxBatchSize"):
        return Value(tags=frozenset([MaxBatch(line, name)]))
    if owner.kind == "context" and name in ("engine", "getEngine"):
        return contexts.history(owner).engine or source(kind="engine")
    if owner.kind == "context" and name in (
        "active_optimization_profile",
        "getOptimizationProfile",
    ):
        selection = contexts.state(owner).selection
        return derived("active", selection.profile) if selection else source()
    return source(counts=_COUNTS[name]) if owner.kind == "engine" and name in _COUNTS else None


def read_member(walk: Walk, owner: Value, name: str, line: int) -> Value | None:
    if owner.path.partition(".")[0] == "tensorrt" and not owner.kind:
        return global_name(walk, f"{owner.path}.{name}", line)
    if owner.kind not in _KINDS:
        return None
    _used(walk, owner.kind, name, line)
    return (None if walk.cpp else _count(owner, name, line)) or Value(path=name, owner=owner)


def write_member(walk: Walk, owner: Value, name: str, value: Value, line: int) -> bool:
    if owner.kind not in _KINDS:
        return False
    for spelling in (name, f"{name}="):
        _used(walk, owner.kind, spelling, line)
    if name == "active_optimization_profile":
        contexts.select(walk, owner, value, line)
    elif name == "max_batch_size":
        walk.note("sets a max batch size", line)
    elif name == "shape":
        _reshape_input(walk, value, line)
    return True


def used_as_limit(walk: Walk, values: Iterable[Value]) -> None:
    """The engine's maximum batch size is taken for the largest batch that it can run."""
    for tag in (
        tag
        for value in values
        if not value.negative and RESOLVED not in value.tags
        for tag in value.tags
    ):
        if isinstance(tag, MaxBatch):
            walk.record(ImplicitBatch("max-batch", tag.line, tag.name))


def _side(walk: Walk, tensor: Value) -> Side | None:
    if tensor.side or walk.interface is None or tensor.tensor is None:
        return tensor.side or (Side.INPUT if tensor.integer == 0 else None)
    found = tensors_of(tensor.tensor, walk.interface)
    return (
        None if len(found) > 1 else Side.INPUT if found[0] in walk.interface.inputs else Side.OUTPUT
    )


def _fixed_axis(size: object = UNKNOWN) -> Value:
    return Value(size, frozenset(["fixed axis", ENGINE_SHAPE]))


def _unresolved_dims(walk: Walk, tensor: Value, line: int, early_in: Value | None = None) -> Value:
    """With no model at hand, axis 0 is taken to be the one dynamic axis."""
    dynamic = Value(-1, frozenset([ASSUMED]), negative=Negative(line, tensor.tensor, early_in))
    interface = walk.interface
    shapes = (
        [
            (t.shape, t in interface.inputs)
            for t in tensors_of(tensor.tensor, interface)
            if t.shape is not None
        ]
        if interface
        else []
    )
    if not (interface and shapes):
        return collection([dynamic, Item(_fixed_axis(), spread="many")], "dims")
    shape, is_input = max(shapes, key=lambda each: sum(isinstance(size, str) for size in each[0]))
    axes = [
        axis
        for axis, size in enumerate(shape)
        if isinstance(size, str) and interface.dynamic_inputs
    ]
    # An exporter gives names to output axes that TensorRT finds to be fixed.
    axes = axes if is_input else axes[:1]
    return collection(
        (
            dynamic if a in axes else _fixed_axis(s if isinstance(s, int) else UNKNOWN)
            for a, s in enumerate(shape)
        ),
        "dims",
    )


def _resolved_dims() -> Value:
    return collection(
        [Value(tags=frozenset([RESOLVED])), Item(_fixed_axis(), spread="many")], "dims"
    )


def lookup(engine: Value, key: Value) -> Value:
    """`engine[index]` is a name, and `engine[name]` an index."""
    return derived(
        "lookup",
        key,
        side=key.side,
        plain=isinstance(key.const, str) and "[profile" not in key.const,
    )


@_method("runtime", "deserialize_cuda_engine deserializeCudaEngine")
def _deserialize(call: Call, runtime: Value) -> Value:
    return source(kind="engine")


@_method("engine", "create_execution_context createExecutionContext")
@_method(
    "engine",
    "create_execution_context_without_device_memory createExecutionContextWithoutDeviceMemory",
)
def _create_context(call: Call, engine: Value) -> Value:
    return contexts.create(call.walk, engine, call.line)


@_method("engine", "get_binding_shape getBindingDimensions get_tensor_shape getTensorShape")
def _engine_shape(call: Call, engine: Value) -> Value:
    return _unresolved_dims(call.walk, call.argument(0, "binding", "name", "index"), call.line)


@_method("engine", "get_binding_name getBindingName get_tensor_name getIOTensorName")
def _tensor_name(call: Call, engine: Value) -> Value:
    index, interface = call.argument(0, "index"), call.walk.interface
    if interface and index.integer is not None:
        return constant(tensors_of(index.integer, interface)[0].name)
    # Which tensor a single index names is not known, so it must not stand for a whole side.
    return derived(
        "name",
        index,
        side=index.side,
        plain=index.plain,
        kind="" if index.plain or index.known else "any name",
    )


@_method("engine", "get_binding_index getBindingIndex")
def _binding_index(call: Call, engine: Value) -> Value:
    name = call.argument(0, "name")
    plain = (
        "[profile" not in name.const
        if isinstance(name.const, str)
        else "names profiles" not in call.walk.seen and not (name.kind or name.recipe[1] > 2)
    )
    return derived("index", name, side=name.side, plain=plain)


@_method("engine", "binding_is_input bindingIsInput get_tensor_mode getTensorIOMode")
def _mode(call: Call, engine: Value) -> Value:
    side = _side(call.walk, call.argument(0, "binding", "name", "index"))
    return constant(side.value if "ode" in call.name else side is Side.INPUT) if side else source()


@_method("engine", "get_binding_dtype getBindingDataType get_tensor_dtype getTensorDataType")
@_method(
    "engine",
    "get_tensor_bytes_per_component getTensorBytesPerComponent getBindingBytesPerComponent",
)
def _element_type(call: Call, engine: Value) -> Value:
    return Value(tags=frozenset([ELEMENT_SIZE]))


@_method(
    "context", "set_optimization_profile_async setOptimizationProfileAsync setOptimizationProfile"
)
def _select(call: Call, context: Value) -> None:
    contexts.select(call.walk, context, call.argument(0, "profile_index"), call.line)


@_method("context", "set_binding_shape setBindingDimensions set_input_shape setInputShape")
def _set_shape(call: Call, context: Value) -> None:
    tensor = call.argument(0, "binding", "name")
    if "inding" in call.name:
        contexts.check_index(call.walk, context, tensor, call.line)
    used_as_limit(call.walk, [call.argument(1, "shape")])
    contexts.set_shape(call.walk, context, tensor, call.line)


@_method("context", "get_binding_shape getBindingDimensions get_tensor_shape getTensorShape")
def _context_shape(call: Call, context: Value) -> Value:
    tensor = call.argument(0, "binding", "name")
    if "inding" in call.name:
        contexts.check_index(call.walk, context, tensor, call.line)
    contexts.history(context).read.add(tensor.tensor)
    return (
        _unresolved_dims(call.walk, tensor, call.line, context)
        if contexts.lacks_shapes(context)
        else _resolved_dims()
    )


@_method(
    "context", "set_tensor_address setTensorAddress setInputTensorAddress setOutputTensorAddress"
)
@_method("context", "set_output_allocator setOutputAllocator")
def _set_address(call: Call, context: Value) -> None:
    if not contexts.history(context).line:
        call.walk.note("sets addresses on an unseen context", call.line)
    contexts.bind(
        call.walk, context, call.argument(0, "name").tensor, call.argument(1, "memory"), call.line
    )


@_method("context", "execute_v2 executeV2 execute_async_v2 enqueueV2")
def _run_by_index(call: Call, context: Value) -> None:
    contexts.bind_table(call.walk, context, call.argument(0, "bindings"), call.line)
    contexts.require_shapes(call.walk, context, call.line)


@_method("context", "execute_async_v3 enqueueV3")
def _run_by_name(call: Call, context: Value) -> None:
    contexts.require_shapes(call.walk, context, call.line)
    contexts.require_addresses(call.walk, context, call.line)


@_method("context", "execute execute_async enqueue")
def _run_implicit(call: Call, context: Value) -> None:
    # With a batch size of 1, an explicit-batch engine runs all the same.
    batch = call.arguments[0] if call.arguments else call.keywords.get("batch_size", constant(1))
    if batch.integer != 1:
        call.walk.record(ImplicitBatch("run", call.line, call.name))


@_method("context", "destroy __del__")
def _destroy(call: Call, context: Value) -> None:
    contexts.destroy(context)


def _made(kind: str, line: int) -> Value:
    return Value(kind=kind, fields={"<line>": constant(line)})


@_method("builder", "create_network createNetwork createNetworkV2")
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


@_method("builder", "create_builder_config createBuilderConfig")
def _create_config(call: Call, builder: Value) -> Value:
    return _made("config", call.line)


@_method("builder", "create_optimization_profile createOptimizationProfile")
def _create_profile(call: Call, builder: Value) -> Value:
    call.walk.note("makes a profile", call.line)
    return _made("profile", call.line)


@_method("builder", "setMaxBatchSize")
def _set_max_batch(call: Call, builder: Value) -> None:
    call.walk.note("sets a max batch size", call.line)


@_method("profile", "set_shape setDimensions set_shape_input setShapeValues setShapeValuesV2")
def _shape_profile(call: Call, profile: Value) -> None:
    profile.fields["<shaped>"] = constant(True)


@_method("config", "add_optimization_profile addOptimizationProfile")
def _add_profile(call: Call, config: Value) -> None:
    call.walk.note(
        "adds a profile" if "<line>" in config.fields else "adds a profile to an unseen config",
        call.line,
    )
    config.fields[f"<profile {call.line}>"] = call.argument(0, "profile")


@_method("config", "set_calibration_profile setCalibrationProfile")
def _calibration_profile(call: Call, config: Value) -> None:
    call.walk.note("calibrates with a profile", call.line)


def _reshape_input(walk: Walk, shape: Value, line: int) -> None:
    dynamic = any(item.value.integer == -1 for item in shape.items or ())
    walk.note("makes a dynamic input" if dynamic else "fixes an input's shape", line)


@_method("network", "add_input addInput")
def _add_input(call: Call, network: Value) -> Value:
    if any(item.value.integer == -1 for item in call.argument(2, "shape").items or ()):
        call.walk.note("makes a dynamic input", call.line)
    return source(kind="tensor")


@_method("network", "get_input getInput")
def _get_input(call: Call, network: Value) -> Value:
    return source(kind="tensor")


@_method("tensor", "setDimensions")
def _set_dimensions(call: Call, tensor: Value) -> None:
    _reshape_input(call.walk, call.argument(0), call.line)


def _bare_build(walk: Walk, line: int, network: Value, config: Value | None) -> BareBuild | None:
    seen = walk.seen
    dynamic = seen.get("makes a dynamic input")
    if config is None:
        if "adds a profile" in seen:
            return BareBuild("no-config", line, seen["adds a profile"], dynamic)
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
        or "fixes an input's shape" in seen
        or "calibrates with a profile" in seen
    ):
        return None
    if "adds a profile" in seen:
        return BareBuild("other-config", line, seen["adds a profile"], dynamic)
    if "makes a profile" in seen:
        return BareBuild("not-added", line, seen["makes a profile"], dynamic)
    if not dynamic and ("<parsed>" not in network.fields or "exports a static model" in seen):
        return None
    return BareBuild(
        "max-batch" if "sets a max batch size" in seen else "none",
        line,
        seen.get("sets a max batch size"),
        dynamic,
    )


@_method(
    "builder", "build_serialized_network buildSerializedNetwork build_engine buildEngineWithConfig"
)
@_method("builder", "build_engine_with_config build_cuda_engine buildCudaEngine")
def _build(call: Call, builder: Value) -> Value:
    network = call.argument(0, "network")
    config = None if "uda" in call.name else call.argument(1, "config")
    if "<implicit>" in network.fields and "<parsed>" not in network.fields:
        call.walk.note("builds an implicit batch", call.line)
    if fact := _bare_build(call.walk, call.line, network, config):
        call.walk.record(fact)
    return source(kind="memory" if "erialized" in call.name else "engine")


def _function(call: Call) -> Value | None:
    walk, from_tensorrt = (
        call.walk,
        call.walk.cpp or call.path.startswith(("tensorrt.", "polygraphy.")),
    )
    if call.name in _FACTORIES and from_tensorrt and (call.name[0].islower() or not walk.cpp):
        walk.note("uses TensorRT", call.line)
        return source(kind=_FACTORIES[call.name])
    if call.name in ("OnnxParser", "createParser") and from_tensorrt:
        network = call.argument(0, "network")
        network.fields["<parsed>"] = constant(True)
        walk.note("parses ONNX", call.line)
        if implicit := network.fields.get("<implicit>"):
            walk.record(
                ImplicitBatch("network", network.fields["<line>"].const, implicit.const, True)
            )
        return source(kind="parser")
    if call.path.endswith("onnx.export"):
        axes = call.keywords.get("dynamic_axes") or call.keywords.get("dynamic_shapes")
        if axes and axes.items:
            walk.note("makes a dynamic input", call.line)
        elif axes is None and "" not in call.keywords:
            walk.note("exports a static model", call.line)
    return None


def call(made: Call) -> Value | None:
    """The result of a call into TensorRT, or None if it is none."""
    receiver = made.receiver
    if receiver is None or receiver.kind not in _KINDS:
        return _function(made)
    if made.name in ("get", "release"):
        return receiver
    handler = _METHODS.get((receiver.kind, made.name))
    return (
        handler(made, receiver) if handler else _count(receiver, made.name, made.line)
    ) or source()
