"""A warm Ray worker that has only ever touched one device.

A placement group holds the device. Ray hands a task to any idle worker with the same runtime
environment, so each worker gets an environment of its own: its mark.
"""

import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle
import grpc
import ray
from ray import exceptions
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from fleetsearch.backends.external import children
from fleetsearch.backends.host import oom_kills
from fleetsearch.fleet.hosts import NODE_GONE, START_S, Node, Place, Steps, Wait, hung
from fleetsearch.fleet.ray import tasks
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.worker.causes import blaming_host
from fleetsearch.worker.session import Session

ASK_S = 20.0
KILLED_FOR_MEMORY = Fault(FaultKind.HOST_MEMORY, "the worker was killed to free memory")
RESET_S = 600.0
STRAY_TRIES = 5

NODE_SHARE = 0.001  # of a node's own resource: enough to hold a worker there


class RayHosts:
    """The nodes of the Ray to which this process is connected."""

    def __init__(self, head_starts: Mapping[str, str] | None = None) -> None:
        """`head_starts` has, for some local GPUs, what to run in place of a worker's Python."""
        self._head_starts = head_starts or {}
        # The one remote function. The driver owns every retry, and ends workers itself.
        self._call = ray.remote(num_cpus=0, max_calls=0, max_retries=0)(tasks.call)
        self._workers: list[PinnedWorker] = []

    def nodes(self) -> list[Node]:
        try:
            alive = [node for node in ray.nodes() if node["Alive"]]
        except grpc.RpcError as error:
            raise ConnectionError("the head does not answer") from error
        return [
            Node(n["NodeID"], n["NodeManagerHostname"], n["NodeManagerAddress"], n["Resources"])
            for n in alive
        ]

    def worker(self, place: Place) -> "PinnedWorker":
        python = self._head_starts.get(place.gpu or "")
        self._workers.append(PinnedWorker(place, self._call, python))
        return self._workers[-1]

    def ask(self, node: Node, question: Callable[[], Any]) -> Any:
        return _submit(_on_node(self._call, node, {}), question)

    def wait(self, tasks: Sequence[Any], seconds: float) -> dict[Any, Any]:
        if not tasks:
            time.sleep(seconds / 2)
            return {}
        ready, others = ray.wait(list(tasks), timeout=seconds)
        if ready and others:
            ready += ray.wait(others, num_returns=len(others), timeout=0)[0]
        return {task: result_of(task) for task in ready}

    def close(self) -> None:
        with suppress(ConnectionError):
            if ending := [task for each in self._workers if (task := each.stop()) is not None]:
                ray.wait(ending, num_returns=len(ending), timeout=2.0)
            for worker in self._workers:
                worker.release()


def _submit(call: Any, function: Callable[..., Any], *args: Any) -> Any:
    return call.remote(cloudpickle.dumps((function, args)))


def _on_node(call: Any, node: Node, variables: dict[str, str]) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node.id, soft=False)
    return call.options(scheduling_strategy=strategy, runtime_env={"env_vars": variables})


def result_of(task: Any) -> Any:
    """A finished task's value, or the Fault that Ray's exception stands for."""
    try:
        value = ray.get(task)
    except (exceptions.NodeDiedError, exceptions.LocalRayletDiedError):
        return NODE_GONE
    except exceptions.OutOfMemoryError:
        return KILLED_FOR_MEMORY
    except exceptions.OutOfDiskError:
        return Fault(FaultKind.DISK_FULL, "Ray has no room in its temporary folder")
    except (exceptions.RayTaskError, exceptions.RuntimeEnvSetupError) as error:
        cause = str(getattr(error, "cause", error)).strip().splitlines()[-1:]
        fault = blaming_host(Fault(FaultKind.SETUP, "".join(cause)))
        if fault.kind != FaultKind.SETUP:
            return fault
        message = f"fleetsearch cannot run on this host ({fault.message}): install it there"
        return Fault(FaultKind.SETUP, message)
    except exceptions.RayError as error:
        return Fault(FaultKind.LOST_WORKER, f"the worker process died ({type(error).__name__})")
    return cloudpickle.loads(value) if isinstance(value, bytes) else value  # a group's is its own


class PinnedWorker:
    """The Worker on Ray."""

    def __init__(self, place: Place, call: Any, python: str | None = None) -> None:
        self.place, self._call = place, call
        self._python = {"py_executable": python} if python else {}
        self._bundle = (
            {place.resource: 1.0} if place.resource else {f"node:{place.node.address}": NODE_SHARE}
        )
        # Without the selector, Ray would move the group to another host's GPU when this one dies.
        selector = [{"ray.io/node-id": place.node.id}]
        self._group = placement_group([self._bundle], bundle_label_selector=selector)
        self._pinned: Any = None
        self._mark = ""
        self._process: tuple[int, str] | None = None
        self._greeted = False
        self._oom_kills = 0  # on the host, before the process began
        self._running: Any = None

    def reserve(self) -> Steps[Any]:
        return (yield Wait(self._group.ready(), math.inf))

    def start(self) -> Steps[str | Fault | None]:
        resource = self.place.resource
        self._mark, self._process, self._greeted = secrets.token_hex(8), None, False
        variables = self.place.environment | {children.MARK: self._mark}
        self._pinned = self._call.options(
            enable_task_events=False,
            # The whole bundle, so that Ray never has two workers in it at once.
            num_gpus=1 if resource == "GPU" else 0,
            resources=None if resource == "GPU" else self._bundle,
            scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, 0),
            runtime_env={"env_vars": variables, **self._python},
        )
        greeting = yield from self._send(START_S, tasks.greet, resource, self.place.gpu)
        if isinstance(greeting, Fault):
            return greeting
        self._process, self._greeted = greeting.process, True
        self._oom_kills = greeting.oom_kills
        return greeting.accelerator

    def run(
        self, seconds: float, work: Callable[[Session], Any], new_session: Session | None = None
    ) -> Steps[Any]:
        result = yield from self._in_greeted(seconds, tasks.perform, work, new_session)
        if result is KILLED_FOR_MEMORY:
            self._greeted = False  # a task sent to end the process would only start another
        elif isinstance(result, Fault) and result.kind == FaultKind.LOST_WORKER:
            self._greeted = False
            kills = yield Wait(self._on_host(oom_kills), ASK_S)
            if isinstance(kills, int) and kills > self._oom_kills:
                return KILLED_FOR_MEMORY
        return result

    def _in_greeted(self, seconds: float, function: Callable[..., Any], *args: Any) -> Steps[Any]:
        for _ in range(STRAY_TRIES):
            result = yield from self._send(
                seconds, tasks.in_greeted, self._process, function, *args
            )
            if not isinstance(result, tasks.Stray):
                return result
            yield Wait(None, 2 * tasks.STRAY_S)
        return Fault(FaultKind.BUSY, "Ray kept sending the card's tasks to other processes")

    def _send(self, seconds: float, function: Callable[..., Any], *args: Any) -> Steps[Any]:
        self._running = _submit(self._pinned, function, *args)
        result = yield Wait(self._running, seconds)
        if not hung(result):
            self._running = None
        return result

    def retire(self, *, confirm: bool = False) -> Steps[Any]:
        if self._pinned is None:
            return None
        if self._running is None and self._greeted:
            yield from self._in_greeted(10.0, tasks.leave)
        self._pinned = None
        return self._kill() if confirm or self._running is not None else None

    def reset(self, words: list[str]) -> Steps[Any]:
        task = self._on_host(tasks.reset, words, marked=True)
        result = yield Wait(task, RESET_S)
        if hung(result):
            ray.cancel(task, force=True)
        return result

    def _on_host(self, function: Callable[..., Any], *args: Any, marked: bool = False) -> Any:
        marks = {children.MARK: secrets.token_hex(8)} if marked else {}
        return _submit(_on_node(self._call, self.place.node, marks), function, *args)

    def _kill(self) -> Any:
        """Return the task that kills the process and its children.

        Ray aborts the driver if a task is cancelled just as it finishes, so only a greeting that
        has no process to kill yet is cancelled.
        """
        if self._running is not None and not self._greeted:
            ray.cancel(self._running, force=True)
        self._running = None
        return self._on_host(children.reap, self._mark, self._process)

    def stop(self) -> Any:
        """Begin to end the process without waiting. Return the task that ends with it, if any."""
        pinned, self._pinned = self._pinned, None
        if self._running is not None:
            return self._kill()
        return _submit(pinned, tasks.leave) if pinned is not None and self._greeted else None

    def release(self) -> None:
        remove_placement_group(self._group)
