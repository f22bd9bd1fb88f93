"""Built engines and timing caches on disk. A cache that misbehaves is only ever a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from trtdoctor._files.writing import atomic_file

MOST_BYTES = 4 << 30


class Cache:
    def __init__(self, folder: Path, limit: int = MOST_BYTES) -> None:
        self._folder, self._limit = folder, limit

    def _path(self, kind: str, key: object) -> Path:
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.{kind}"

    def get(self, kind: str, key: object) -> bytes | None:
        path = self._path(kind, key)
        try:
            with path.open("rb") as file:
                digest, data = file.read(32), file.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return data if hashlib.sha256(data).digest() == digest else None

    def put(self, kind: str, key: object, data: bytes) -> None:
        if len(data) > self._limit:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_file(self._path(kind, key)) as file:
                file.write(hashlib.sha256(data).digest())
                file.write(data)
            self._evict()

    def _evict(self) -> None:
        """Removes the entries that were used longest ago."""
        entries = [(path.stat(), path) for path in self._folder.iterdir()]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > self._limit:
                path.unlink(missing_ok=True)
