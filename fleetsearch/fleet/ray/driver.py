"""Being Ray's driver without being ended by it."""

import gc
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import ray

from fleetsearch.fleet.ray import internals


@contextmanager
def driving(connect: Callable[[], None]) -> Iterator[None]:
    """Call what connects to Ray, and leave Ray afterwards."""
    with internals.driver_settings():
        try:
            with _own_sigterm():
                connect()
            yield
        finally:
            with _own_sigterm():
                _shut_down()


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """Ray's native code takes SIGTERM to dump a stack, and leaves it fatal when it stops."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _shut_down() -> None:
    """Ray exits the process if any thread frees one of its references while it is shutting down.

    The garbage collector could, in the thread that writes the study, so it is paused.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if collecting:
            gc.enable()
