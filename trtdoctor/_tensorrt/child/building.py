"""Builds a plan through Polygraphy, or takes it from the cache."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trtdoctor._files.cache_folder import cache_folder
from trtdoctor._files.names import sha256
from trtdoctor._options.settings import Settings
from trtdoctor._records.engine import Build, Rejection
from trtdoctor._records.result import Profile, Shape
from trtdoctor._version import __version__

from .adapter import Adapter
from .cache import Cache


class BuildRequest(NamedTuple):
    """`profiles` is None to parse only. `values` serve for inputs that turn out to be shapes."""

    path: Path
    hashes: tuple[str, ...]
    profiles: Sequence[Profile] | None
    values: Mapping[str, Shape]


def _configure(
    adapter: Adapter,
    builder: Any,
    network: Any,
    request: BuildRequest,
    settings: Settings,
    fp16: bool,
) -> Any:
    from polygraphy.backend import trt as polygraphy_trt

    profiles = []
    for ranges in request.profiles or [{}]:
        profile = polygraphy_trt.Profile()
        for tensor in map(network.get_input, range(network.num_inputs)):
            if tensor.is_shape_tensor and tensor.name in request.values:
                profile.add(tensor.name, *[request.values[tensor.name]] * 3)
            elif tensor.name in ranges:
                profile.add(tensor.name, *ranges[tensor.name])
        profiles.append(profile)
    # TF32 is on in trtexec and in the builder, so it is on in the engines that people deploy.
    config = polygraphy_trt.CreateConfig(tf32=True, fp16=fp16, profiles=profiles)(builder, network)
    known = getattr(getattr(adapter.trt, "TacticSource", None), "__members__", {})
    libraries = sum(
        1 << int(known[name]) for name in ("CUBLAS", "CUBLAS_LT", "CUDNN") if name in known
    )
    if libraries:
        others = config.get_tactic_sources() & ~libraries
        config.set_tactic_sources(others | libraries if settings.library_tactics else others)
    return config


def build(adapter: Adapter, request: BuildRequest, settings: Settings) -> tuple[Build, bytes]:
    backend = adapter.backend
    fp16 = settings.fp16 and hasattr(adapter.trt.BuilderFlag, "FP16")
    cache = Cache(cache_folder() / "tensorrt") if settings.cache else None
    machine = (backend.release, backend.gpu, settings.library_tactics)
    key = (__version__, machine, request[1:], fp16, [sha256(path) for path in settings.plugins])
    if cache and (plan := cache.get("plan", key)):
        return Build("cached", fp16=fp16), plan

    builder = adapter.trt.Builder(adapter.logger)
    network, parser = adapter.new_parser(builder)
    if not parser.parse_from_file(str(request.path)):
        # Imported only here, as it brings in onnx, which takes a second.
        from .parsing import all_rejections

        first = parser.get_error(0).desc() if parser.num_errors else " ".join(adapter.take_errors())
        rejections = all_rejections(adapter, builder, request.path)
        return Build("rejected", rejections or (Rejection(None, first, invalid=True),)), b""
    if request.profiles is None:
        return Build("parsed"), b""

    from polygraphy.backend import trt as polygraphy_trt
    from polygraphy.exception import PolygraphyException
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    adapter.take_log()
    # TensorRT-RTX compiles when a plan is loaded, and times nothing here.
    timings = cache if not backend.release.rtx else None
    try:
        config = _configure(adapter, builder, network, request, settings, fp16)
        if timings and (saved := timings.get("timing", machine)):
            config.set_timing_cache(config.create_timing_cache(saved), ignore_mismatch=False)
        plan = bytes(polygraphy_trt.engine_bytes_from_network((builder, network), config))
    except PolygraphyException as error:
        return Build("failed", errors=adapter.take_errors() or (str(error),)), b""
    if timings:
        learned = config.get_timing_cache()
        # Another run may have added its own timings meanwhile.
        if saved := timings.get("timing", machine):
            learned.combine(config.create_timing_cache(saved), ignore_mismatch=False)
        timings.put("timing", machine, bytes(learned.serialize()))
    if cache:
        cache.put("plan", key, plan)
    return Build("built", fp16=fp16), plan
