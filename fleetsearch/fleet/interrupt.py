"""Ctrl-C, SIGTERM and SIGHUP: each stops a run in the same way, and loses nothing."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_received: list[int] = []


def interrupted_status() -> int:
    """The exit status for the signal that stopped the run, as a shell would give it."""
    return 128 + (_received[0] if _received else signal.SIGINT)


@contextmanager
def interruptible() -> Iterator[None]:
    """Have each of the signals raise KeyboardInterrupt."""
    _received.clear()
    with _handling(_interrupt):
        yield


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Have the first signal only set the event, so that the loop stops between steps."""
    event = threading.Event()
    _received.clear()
    with _handling(event.set):
        yield event


def _interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def _handling(first: Callable[[], None]) -> Iterator[None]:
    def handle(number: int, _: object) -> None:
        _received.append(number)
        if len(_received) == 1:
            first()
        elif number == signal.SIGINT:  # a scheduler or a closing terminal may well signal twice
            _interrupt()

    # Only the main thread gets signals. One that is ignored, as under nohup, stays so.
    main = threading.current_thread() is threading.main_thread()
    heeded = [each for each in SIGNALS if main and signal.getsignal(each) is not signal.SIG_IGN]
    before = {each: signal.signal(each, handle) for each in heeded}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler or signal.SIG_DFL)
