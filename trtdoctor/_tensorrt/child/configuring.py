"""Applies a build's profiles and trtexec's flags to a network and a builder's config."""

from __future__ import annotations

import fnmatch
import glob
from collections.abc import Iterator
from typing import Any

from trtdoctor._options import build_flags
from trtdoctor._records.engine import BuildRequest
from trtdoctor._records.errors import UsageError

from .adapter import Adapter

_FLOATS = ("FLOAT", "HALF", "BF16")


def layers_of(network: Any) -> Iterator[Any]:
    return map(network.get_layer, range(network.num_layers))


def outputs_of(layer: Any) -> Iterator[Any]:
    """Those of a layer, or of a network."""
    return filter(None, map(layer.get_output, range(layer.num_outputs)))


def _inputs_of(layer: Any) -> Iterator[Any]:
    return filter(None, map(layer.get_input, range(layer.num_inputs)))


def _computes_floats(layer: Any) -> bool:
    """trtexec's `*` passes over the layers that handle shapes, integers and booleans."""
    first = next(_inputs_of(layer), None)
    is_shape = first is not None and first.is_shape_tensor
    return not is_shape and all(each.dtype.name in _FLOATS for each in outputs_of(layer))


class Configured:
    """`unhonoured` says what turned out to have no effect on this network, in this release."""

    def __init__(self, adapter: Adapter, network: Any, request: BuildRequest) -> None:
        self._trt, self._release = adapter.trt, adapter.backend.release
        self._network, self._flags = network, request.flags
        self.config = adapter.builder.create_builder_config()
        self.unhonoured: list[str] = []
        self._set_formats("inputIOFormats", list(_inputs_of(network)))
        self._set_formats("outputIOFormats", list(outputs_of(network)))
        self._mark(set(request.marks))
        self._add_profiles(adapter.builder, request)
        self._set_precisions()
        self._set_layer_types("layerPrecisions")
        self._set_layer_types("layerOutputTypes")
        self._set_resources()

    def _member(self, flag: str, enumeration: str, name: str) -> Any:
        found = getattr(getattr(self._trt, enumeration, None), name, None)
        if found is None:
            self.unhonoured.append(f"--{flag} was not honoured: {self._release} has no {name}")
        return found

    def _type(self, flag: str, name: str) -> Any:
        return self._member(flag, "DataType", build_flags.TYPES[name])

    def _mark(self, names: set[str]) -> None:
        for layer in layers_of(self._network) if names else ():
            for tensor in outputs_of(layer):
                if tensor.name in names and not tensor.is_network_output:
                    self._network.mark_output(tensor)

    def _add_profiles(self, builder: Any, request: BuildRequest) -> None:
        inputs = [t for t in _inputs_of(self._network) if t.is_shape_tensor or -1 in tuple(t.shape)]
        for index, ranges in enumerate(request.profiles or [{}]) if inputs else ():
            profile = builder.create_optimization_profile()
            values = request.values[index % len(request.values)] if request.values else {}
            for tensor in inputs:
                if tensor.is_shape_tensor and tensor.name in values:
                    profile.set_shape_input(tensor.name, *values[tensor.name])
                if -1 in tuple(tensor.shape) and tensor.name in ranges:
                    profile.set_shape(tensor.name, *ranges[tensor.name])
            self.config.add_optimization_profile(profile)

    def _set_formats(self, flag: str, tensors: list[Any]) -> None:
        if flag not in self._flags:
            return
        formats = build_flags.io_formats(self._flags[flag])
        if len(formats) not in (1, len(tensors)):
            raise UsageError(
                f"--{flag} takes one format for all, or one for each of {len(tensors)}"
            )
        for tensor, (kind, layouts) in zip(tensors, formats * len(tensors), strict=False):
            known = (self._member(flag, "TensorFormat", layout) for layout in layouts)
            if allowed := sum({1 << int(each) for each in known if each is not None}):
                tensor.allowed_formats = allowed
            if not kind or (dtype := self._type(flag, kind)) is None or dtype == tensor.dtype:
                continue
            if build_flags.is_strongly_typed(self._release, self._flags):
                self.unhonoured.append(
                    f'--{flag} was not honoured: in a strongly typed network, "{tensor.name}" '
                    "has the model's type"
                )
            else:
                tensor.dtype = dtype

    def _set_precisions(self) -> None:
        flags, kinds = self._flags, self._trt.BuilderFlag
        for name in filter(flags.__contains__, build_flags.REDUCED_PRECISIONS):
            self.config.set_flag(getattr(kinds, name.upper()))
        if "noTF32" in flags:
            self.config.clear_flag(kinds.TF32)
        if (rule := flags.get("precisionConstraints", "none")) != "none":
            self.config.set_flag(getattr(kinds, f"{rule.upper()}_PRECISION_CONSTRAINTS"))
        if "int8" in flags and not any("QUANTIZE" in x.type.name for x in layers_of(self._network)):
            self._set_placeholder_scales()

    def _set_placeholder_scales(self) -> None:
        """The ranges that trtexec makes up where it has no calibration."""
        for layer in layers_of(self._network):
            read = 4.0 if layer.type.name == "CONCATENATION" else 2.0
            written = 2.0 if layer.type.name == "POOLING" else 4.0
            for tensors, limit in ((_inputs_of(layer), read), (outputs_of(layer), written)):
                for tensor in tensors:
                    if tensor.dynamic_range is None:
                        tensor.set_dynamic_range(-limit, limit)

    def _set_layer_types(self, flag: str) -> None:
        if flag not in self._flags:
            return
        wanted = build_flags.layer_types(self._flags[flag])
        patterns = {each: glob.escape(each).replace("[*]", "*") for each in wanted if "*" in each}
        unused = dict.fromkeys(wanted)
        for layer in layers_of(self._network):
            matching = [k for k, p in patterns.items() if fnmatch.fnmatchcase(layer.name, p)]
            if layer.name not in wanted and not (matching and _computes_floats(layer)):
                continue
            key = layer.name if layer.name in wanted else max(matching, key=len)
            unused.pop(key, None)
            types = [self._type(flag, name) for name in wanted[key]]
            if any(each is None for each in types):
                continue
            if flag == "layerPrecisions":
                layer.precision = types[0]
            else:
                for index in range(layer.num_outputs):
                    layer.set_output_type(index, types[min(index, len(types) - 1)])
        self.unhonoured += [f'--{flag} was not honoured: no layer is called "{x}"' for x in unused]

    def _set_resources(self) -> None:
        flags, config = self._flags, self.config
        if "builderOptimizationLevel" in flags:
            config.builder_optimization_level = int(flags["builderOptimizationLevel"])
        if "memPoolSize" in flags:
            for name, size in build_flags.memory_pools(flags["memPoolSize"]).items():
                if (pool := self._member("memPoolSize", "MemoryPoolType", name)) is not None:
                    config.set_memory_pool_limit(pool, size)
        if "tacticSources" in flags:
            sources = config.get_tactic_sources()
            for name, wanted in build_flags.tactic_sources(flags["tacticSources"]).items():
                # A source that the release lacks is off already.
                if not wanted and not hasattr(self._trt.TacticSource, name):
                    continue
                if (source := self._member("tacticSources", "TacticSource", name)) is not None:
                    bit = 1 << int(source)
                    sources = sources | bit if wanted else sources & ~bit
            config.set_tactic_sources(sources)
