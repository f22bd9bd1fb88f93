"""Builds a plan, or takes it from the cache."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trtdoctor._files.cache_folder import cache_folder
from trtdoctor._files.names import sha256
from trtdoctor._options.settings import Settings
from trtdoctor._records.engine import Build, BuildRequest, Layer, Rejection
from trtdoctor._version import __version__

from .adapter import Adapter
from .cache import Cache
from .configuring import Configured, layers_of, outputs_of

# Logged as errors by builds that go on and succeed.
_CACHE_NOISE = re.compile("myelinCache|The timing cache will not be used")


class Built(NamedTuple):
    build: Build
    plan: bytes = b""
    layers: dict[str, Layer] | None = None


class Builder:
    def __init__(self, adapter: Adapter, settings: Settings) -> None:
        self._adapter = adapter
        self._cache = Cache(cache_folder() / "tensorrt") if settings.cache else None
        self._machine = (adapter.backend.release, adapter.backend.gpu)
        self._plugins = [list(map(sha256, x)) for x in (settings.plugins, settings.dynamic_plugins)]
        self._timings: dict[object, Any] = {}

    @contextlib.contextmanager
    def _shared_timings(self, config: Any, request: BuildRequest) -> Iterator[None]:
        """Starts a build from the timings of earlier ones, and adds its own."""
        # TensorRT-RTX compiles when a plan is loaded, and times nothing here.
        if self._adapter.backend.release.rtx:
            yield
            return
        key = (*self._machine, request.flags.get("tacticSources"))
        cache = self._cache
        # The object itself is kept, as TensorRT 8 drops a saved one that holds Myelin's timings.
        if key not in self._timings:
            saved = cache.get("timing", key) if cache else None
            self._timings[key] = config.create_timing_cache(saved or b"")
        learned = self._timings[key]
        config.set_timing_cache(learned, ignore_mismatch=False)
        yield
        if cache:
            # Another run may have added its own timings meanwhile.
            if saved := cache.get("timing", key):
                learned.combine(config.create_timing_cache(saved), ignore_mismatch=False)
            cache.put("timing", key, bytes(learned.serialize()))

    def _refusal(self, parser: Any, path: Path) -> Build:
        # Imported only here, as it brings in onnx, which takes a second.
        from .parsing import all_rejections

        adapter = self._adapter
        first = parser.get_error(0).desc() if parser.num_errors else " ".join(adapter.take_errors())
        rejections = all_rejections(adapter, path)
        return Build("rejected", rejections or (Rejection(None, first, invalid=True),))

    def _build_anew(self, request: BuildRequest) -> Built:
        adapter, path = self._adapter, Path(os.fsdecode(request.path))
        network, parser = adapter.new_parser("stronglyTyped" in request.flags)
        if not parser.parse_from_file(str(path)):
            return Built(self._refusal(parser, path))
        if request.profiles is None:
            return Built(Build("parsed"))
        adapter.take_log()
        configured = Configured(adapter, network, request)
        unhonoured = tuple(dict.fromkeys([*adapter.unhonoured, *configured.unhonoured]))
        with self._shared_timings(configured.config, request):
            plan = adapter.builder.build_serialized_network(network, configured.config)
            errors = tuple(itertools.filterfalse(_CACHE_NOISE.search, adapter.take_errors()))
        if plan is None:
            return Built(
                Build(
                    "failed",
                    errors=errors or ("the builder gave no reason",),
                    unhonoured=unhonoured,
                )
            )
        layers = {
            tensor.name: Layer(layer.name, "PLUGIN" in layer.type.name)
            for layer in layers_of(network)
            for tensor in outputs_of(layer)
        }
        return Built(Build("built", unhonoured=unhonoured), bytes(plan), layers)

    def build(self, request: BuildRequest) -> Built:
        cache = self._cache if request.hashes else None
        key = (__version__, self._machine, request[1:], self._plugins)
        if cache and (entry := cache.get("plan", key)):
            notes, _, plan = entry.partition(b"\n")
            return Built(Build("cached", unhonoured=tuple(json.loads(notes))), plan)
        built = self._build_anew(request)
        if cache and built.plan:
            cache.put("plan", key, json.dumps(built.build.unhonoured).encode() + b"\n" + built.plan)
        return built
