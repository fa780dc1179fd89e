"""The functions that Ray runs on the devices' hosts."""

import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import ray

from fleetsearch.backends.external import children
from fleetsearch.backends.host import oom_kills
from fleetsearch.fleet.reset import run_reset
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.worker.session import Session

STRAY_S = 0.3  # for its answer to get out

_session: Session | None = None
_anchor: object = None
_gpu: str | None = None


@dataclass(frozen=True)
class Greeting:
    """What a new worker process says of itself."""

    process: tuple[int, str] | None
    accelerator: str | None  # Ray's id for it: an index or a UUID
    oom_kills: int


def call(packed: bytes) -> bytes:
    """Call a pickled function. Ray passes bytes as they are, which is quicker than objects."""
    function, args = cloudpickle.loads(packed)
    return cloudpickle.dumps(function(*args))


def greet(resource: str | None, gpu: str | None) -> Greeting:
    """Identify a new worker. This touches no device, so it answers even if the card is dead."""
    global _anchor, _gpu
    _anchor = ray.put(0)  # Ray kills idle workers, except those that own an object
    _start_guard()
    _gpu = gpu
    given = ray.get_runtime_context().get_accelerator_ids().get(resource or "", [])
    return Greeting(children.identity(os.getpid()), gpu or next(iter(given), None), oom_kills())


class Stray:
    """The answer of a spare process, which Ray starts if it is just asking the real one to exit."""


def in_greeted(process: tuple[int, str] | None, function: Callable[..., Any], *args: Any) -> Any:
    """Call the function, but only in the process that was greeted."""
    if _anchor is not None:
        return function(*args)
    threading.Timer(STRAY_S, leave).start()
    if process and children.identity(process[0]) == process:
        return Stray()
    return Fault(FaultKind.LOST_WORKER, "the worker died between two trials")


def perform(work: Callable[[Session], Any], new_session: Session | None = None) -> Any:
    global _session
    _session = new_session or _session
    assert _session
    if _gpu:  # Ray puts its own mask back after every task
        os.environ["CUDA_VISIBLE_DEVICES"] = _gpu
    return _session.run(work)


def leave() -> None:
    os._exit(0)


def reset(words: list[str]) -> str:
    _start_guard()
    return run_reset(words)


def _start_guard() -> None:
    children.start_guard()
    # Ray's own processes block these, and a user's programs would inherit that.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM, signal.SIGHUP})
