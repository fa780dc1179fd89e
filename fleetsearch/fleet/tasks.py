"""The functions that Ray runs on the devices' hosts."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from fleetsearch.backends import children
from fleetsearch.model.faults import Fault, FaultKind
from fleetsearch.worker.session import Session

_session: Session | None = None
_anchor: object = None


@dataclass(frozen=True)
class Greeting:
    process: tuple[int, str] | None
    accelerator: str | None  # Ray's id for it: an index or a UUID


def greet(resource: str | None) -> Greeting:
    """A worker's first task. It touches no device, so it answers even if the card is dead."""
    global _anchor
    _anchor = ray.put(0)  # Ray kills idle workers, except those that own an object
    children.start_guard()
    given = ray.get_runtime_context().get_accelerator_ids().get(resource or "", [])
    return Greeting(children.identity(os.getpid()), next(iter(given), None))


def perform(work: Callable[[Session], Any], new_session: Session | None = None) -> Any:
    """Do one job. A process that did not open the device refuses to measure on it."""
    global _session
    if _anchor is not None and new_session:
        _session = new_session
    if _session is None:
        return Fault(FaultKind.LOST_WORKER, "the worker died between two trials")
    return _session.run(work)


def leave() -> None:
    os._exit(0)


def reset(words: list[str]) -> str:
    """Run the user's reset, and return what went wrong, if anything."""
    children.start_guard()
    try:
        status, _, errors = children.run_program(words)
    except OSError as error:
        return f"{words[0]}: {error.strerror}"
    return f"status {status} {errors.strip()[-200:]}".strip() if status else ""
