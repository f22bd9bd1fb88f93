"""The child's half of `Worker`."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import queue
import signal
import sys
import threading
from typing import IO, Any

from trtdoctor._records.errors import Interrupted, Skip, UsageError

_PR_SET_PDEATHSIG = 1


def _forward(pipe: IO[bytes], requests: queue.SimpleQueue[Any]) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:
            requests.put(pickle.load(pipe))
    # The parent is gone, and nobody will read the answer that is being worked on.
    os._exit(0)


def serve(service: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Native code that holds the GIL would keep `_forward` from noticing a dead parent.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    # Native libraries print to standard output, so the replies need a descriptor of their own.
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    module, _, name = service.partition(":")
    gc.disable()
    factory = getattr(importlib.import_module(module), name)
    gc.freeze()
    gc.enable()
    instance: Any = None
    attribute: Any = None
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_forward, args=[incoming, requests], daemon=True).start()
    while True:
        method, arguments = requests.get()
        if method is None:
            # What the last instance held is freed before the next one needs the memory.
            instance = attribute = None
            gc.collect()
            instance = factory(*arguments)
            continue
        reply: tuple[bool, object]
        try:
            attribute = getattr(instance, method)
            reply = (True, attribute(*arguments) if callable(attribute) else attribute)
        except (Skip, UsageError, Interrupted) as error:
            reply = (False, error)
        except MemoryError:
            reply = (False, Interrupted("the child process ran out of memory"))
        except Exception as error:
            reply = (False, RuntimeError(f"{type(error).__name__}: {error}"))
        pickle.dump(reply, replies, protocol=pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del reply
