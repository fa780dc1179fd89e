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
    """Keep our handler of SIGTERM, which Ray's native code replaces and then leaves fatal."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _shut_down() -> None:
    """Shut Ray down with the garbage collector paused.

    Ray exits the process if any thread frees one of its references meanwhile, and the collector
    could do so in the thread that writes the study.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if collecting:
            gc.enable()
