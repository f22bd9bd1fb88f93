"""The child's half of `Worker`."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import pickle
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from typing import IO, Any

from trtdoctor._records.errors import ChildCrash, Interrupted, Skip, UsageError

_PR_SET_PDEATHSIG = 1


def _forward(pipe: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            requests.put(pickle.load(pipe))
    # The parent is gone, and nobody will read the answer that is being worked on.
    os._exit(0)


def _start(make: Callable[[], object]) -> object:
    # What the last service held is freed before this one needs the memory.
    gc.collect()
    if gc.get_freeze_count():
        return make()
    # The first one imports the libraries, whose objects the collector need never look at.
    gc.disable()
    try:
        return make()
    finally:
        gc.freeze()
        gc.enable()


def _answer(steps: Iterable[Callable[[object], object]], service: object) -> tuple[bool, object]:
    try:
        return True, functools.reduce(lambda value, step: step(value), steps, service)
    except (Skip, UsageError, Interrupted) as error:
        return False, error
    except MemoryError:
        return False, Interrupted("the child process ran out of memory")
    except Exception as error:
        return False, ChildCrash(f"{type(error).__name__}: {error}", traceback.format_exc())


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Native code that holds the GIL would keep `_forward` from noticing a dead parent.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    # Native libraries print to standard output, so the replies need a descriptor of their own.
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    service: object = None
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_forward, args=[incoming, requests], daemon=True).start()
    while True:
        request = requests.get()
        if isinstance(request, functools.partial):
            service = None
            service = _start(request)
        else:
            pickle.dump(_answer(request, service), replies, protocol=pickle.HIGHEST_PROTOCOL)
            replies.flush()
