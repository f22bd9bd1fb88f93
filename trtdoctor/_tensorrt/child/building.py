"""Builds a plan through Polygraphy, or takes it from the cache."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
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


def _in_fp16(adapter: Adapter, settings: Settings) -> bool:
    # TensorRT-RTX 1.4 has the flag, but is strongly typed like the rest.
    has_flag = hasattr(adapter.trt.BuilderFlag, "FP16") and not adapter.backend.release.rtx
    return settings.fp16 and has_flag


def _configure(
    adapter: Adapter, builder: Any, network: Any, request: BuildRequest, settings: Settings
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
    create = polygraphy_trt.CreateConfig(
        tf32=True, fp16=_in_fp16(adapter, settings), profiles=profiles
    )
    config = create(builder, network)
    known = getattr(getattr(adapter.trt, "TacticSource", None), "__members__", {})
    libraries = sum(
        1 << int(known[name]) for name in ("CUBLAS", "CUBLAS_LT", "CUDNN") if name in known
    )
    if libraries:
        others = config.get_tactic_sources() & ~libraries
        config.set_tactic_sources(others | libraries if settings.library_tactics else others)
    return config


def _refusal(adapter: Adapter, builder: Any, parser: Any, path: Path) -> Build:
    # Imported only here, as it brings in onnx, which takes a second.
    from .parsing import all_rejections

    first = parser.get_error(0).desc() if parser.num_errors else " ".join(adapter.take_errors())
    rejections = all_rejections(adapter, builder, path)
    return Build("rejected", rejections or (Rejection(None, first, invalid=True),))


@contextlib.contextmanager
def _shared_timings(config: Any, cache: Cache | None, key: object) -> Iterator[None]:
    """Starts a build from the timings of earlier ones, and adds its own if it succeeds."""
    if cache and (saved := cache.get("timing", key)):
        config.set_timing_cache(config.create_timing_cache(saved), ignore_mismatch=False)
    yield
    if cache:
        learned = config.get_timing_cache()
        # Another run may have added its own timings meanwhile.
        if saved := cache.get("timing", key):
            learned.combine(config.create_timing_cache(saved), ignore_mismatch=False)
        cache.put("timing", key, bytes(learned.serialize()))


def _machine_key(adapter: Adapter, settings: Settings) -> object:
    return adapter.backend.release, adapter.backend.gpu, settings.library_tactics


def _compile(
    adapter: Adapter,
    builder: Any,
    network: Any,
    request: BuildRequest,
    settings: Settings,
    cache: Cache | None,
) -> tuple[Build, bytes]:
    from polygraphy.backend import trt as polygraphy_trt
    from polygraphy.exception import PolygraphyException
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    adapter.take_log()
    # TensorRT-RTX compiles when a plan is loaded, and times nothing here.
    timings = None if adapter.backend.release.rtx else cache
    try:
        config = _configure(adapter, builder, network, request, settings)
        with _shared_timings(config, timings, _machine_key(adapter, settings)):
            plan = bytes(polygraphy_trt.engine_bytes_from_network((builder, network), config))
    except PolygraphyException as error:
        return Build("failed", errors=adapter.take_errors() or (str(error),)), b""
    return Build("built", fp16=_in_fp16(adapter, settings)), plan


def _build_anew(
    adapter: Adapter, request: BuildRequest, settings: Settings, cache: Cache | None
) -> tuple[Build, bytes]:
    builder = adapter.trt.Builder(adapter.logger)
    network, parser = adapter.new_parser(builder)
    if not parser.parse_from_file(str(request.path)):
        return _refusal(adapter, builder, parser, request.path), b""
    if request.profiles is None:
        return Build("parsed"), b""
    return _compile(adapter, builder, network, request, settings, cache)


def build(adapter: Adapter, request: BuildRequest, settings: Settings) -> tuple[Build, bytes]:
    cache = Cache(cache_folder() / "tensorrt") if settings.cache else None
    fp16, plugins = _in_fp16(adapter, settings), [sha256(path) for path in settings.plugins]
    key = (__version__, _machine_key(adapter, settings), request[1:], fp16, plugins)
    if cache and (plan := cache.get("plan", key)):
        return Build("cached", fp16=fp16), plan
    outcome, plan = _build_anew(adapter, request, settings, cache)
    if cache and plan:
        cache.put("plan", key, plan)
    return outcome, plan
