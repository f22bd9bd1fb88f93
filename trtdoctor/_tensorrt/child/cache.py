"""Built engines and timing caches on disk. A cache that misbehaves is only ever a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

from trtdoctor._files.writing import atomic_file

MOST_BYTES = 4 << 30
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(plan|timing)")


def _read(path: Path) -> bytes | None:
    """An entry starts with the digest of the rest, which no other program's file does."""
    try:
        with path.open("rb") as file:
            digest, data = file.read(32), file.read()
    except OSError:
        return None
    return data if hashlib.sha256(data).digest() == digest else None


class Cache:
    def __init__(self, folder: Path, limit: int = MOST_BYTES) -> None:
        self._folder, self._limit = folder, limit

    def _path(self, kind: str, key: object) -> Path:
        return self._folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.{kind}"

    def get(self, kind: str, key: object) -> bytes | None:
        path = self._path(kind, key)
        with contextlib.suppress(OSError):
            os.utime(path)
        return _read(path)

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
        """Removes the entries that were used longest ago. The folder may hold others' files too."""
        ours = (path for path in self._folder.iterdir() if _ENTRY_NAME.fullmatch(path.name))
        entries = [(path.stat(), path) for path in ours]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            total += status.st_size
            if total > self._limit and _read(path) is not None:
                path.unlink(missing_ok=True)
