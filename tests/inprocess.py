"""The fleet's hosts, in this process: the real dispatcher, slots and blame, with no Ray.

A call runs at once, and its result is held back for as long as the call slept or kept a modelled
device busy. When nothing is ready, `time.monotonic` and `time.time` jump ahead. So cards work side
by side and deadlines pass, while no test waits. A user's programs are real: they run in threads,
on the real clock.

`python -m tests.inprocess ARGUMENTS` is the command line on these hosts, as a process.
"""

import io
import itertools
import math
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from unittest import mock

from fleetsearch.cli.app import main
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.hosts import Node, Wait
from fleetsearch.fleet.reset import run_reset
from fleetsearch.records.faults import Fault, FaultKind
from tests import modelled

LATENCY_S = 0.005  # of every call
_real_sleep, _real_exit, _real_popen = time.sleep, os._exit, subprocess.Popen.__init__
_pids = itertools.count(2**23)  # beyond any real process's


class _Call(threading.local):
    worker = None  # whose call this thread is making
    slept_s = 0.0


_call = _Call()


class _Died(BaseException):
    pass


class _Hung(BaseException):
    pass


@dataclass(eq=False)
class _Task:
    value: object = None
    due: float = math.inf


class InProcessHosts:
    """One host. A test may set `gpus` and `unkillable` before a run, and `alive` during it."""

    def __init__(self):
        self.gpus = 0  # for a backend whose `resource` is "GPU"
        self.unkillable = set()  # the slots whose hung workers do not die
        self.alive = []  # the nodes
        self.workers = []
        self.skipped_s = 0.0
        self.ended = threading.Event()

    def nodes(self):
        return list(self.alive)

    def worker(self, place):
        self.workers.append(InProcessWorker(self, place))
        return self.workers[-1]

    def ask(self, node, question):
        return _Task(question(), 0)

    def wait(self, tasks, seconds):
        self.ended.clear()
        first = min((task.due for task in tasks), default=math.inf)
        seconds = max(0.0, min(seconds, first - time.monotonic()))
        if any(worker.busy for worker in self.workers):
            self.ended.wait(seconds)
        else:
            self.skipped_s += seconds
            if not tasks:
                _real_sleep(0.001)  # the driver may be waiting for a thread of its own
        now = time.monotonic()
        return {task: task.value for task in tasks if task.due <= now}

    @contextmanager
    def connected(self, connection):
        mask = connection.machine.mask if connection.machine else None
        gpus = self.gpus if mask is None else len(mask)
        resources = {"CPU": 1, "GPU": gpus} if gpus else {"CPU": 1}
        self.alive = [Node("here", socket.gethostname(), "127.0.0.1", resources)]
        self.workers = []
        try:
            yield self
        finally:
            for worker in self.workers:
                worker.kill()


class InProcessWorker:
    def __init__(self, hosts, place):
        self.hosts, self.place = hosts, place
        self.pid = self.session = self._thread = None
        self.programs = []

    @property
    def busy(self):
        return self._thread is not None and self._thread.is_alive()

    def reserve(self):
        return (yield Wait(_Task(True, 0), math.inf))

    def start(self):
        yield Wait(_Task(None, 0), math.inf)
        self.pid, self.session = next(_pids), None
        if self.place.resource is None:
            return None
        return self.place.gpu or str(self.place.number)

    def run(self, seconds, work, new_session=None):
        self.session = _copy(new_session) or self.session
        task, arguments = _Task(), (self.session, _copy(work))
        if self.session.setup.command:
            self._thread = threading.Thread(target=self._perform, args=(task, *arguments))
            self._thread.start()
        else:
            self._perform(task, *arguments)
        return (yield Wait(task, seconds))

    def _perform(self, task, session, work):
        _call.worker, device_s = self, _device_s(session)
        try:
            task.value = _copy(session.run(work))
        except (_Died, SystemExit):
            task.value = Fault(FaultKind.LOST_WORKER, "the worker process died")
        except _Hung:
            return
        finally:
            busy_s = max(_call.slept_s, _device_s(session) - device_s)
            _call.worker, _call.slept_s = None, 0.0
        task.due = time.monotonic() + busy_s + LATENCY_S
        self.hosts.ended.set()

    def retire(self, *, confirm=False):
        self.kill()
        yield Wait(_Task(None, 0), math.inf)
        return _Task(self.place.number not in self.hosts.unkillable, 0)

    def kill(self):
        while self.busy:
            for program in self.programs:
                if program.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(program.pid, signal.SIGKILL)
            self._thread.join(0.01)
        self.session, self.programs = None, []

    def reset(self, words):
        return (yield Wait(_Task(run_reset(words), 0), math.inf))

    def release(self):
        pass


def _copy(value):
    return pickle.loads(pickle.dumps(value))


def _device_s(session):
    return sum(getattr(backend, "now_s", 0.0) for backend, _ in session._opened.values())


def _sleep(seconds):
    if _call.worker:
        _call.slept_s += seconds
    else:
        _real_sleep(seconds)


def _exit(status, *_):
    if _call.worker:
        raise _Died
    _real_exit(status)


def _hang(_):
    raise _Hung


def _popen(program, *arguments, **options):
    _real_popen(program, *arguments, **options)
    if _call.worker:
        _call.worker.programs.append(program)


class _WorkersOs:
    """The `os` that a modelled device sees: each worker is a process of its own."""

    def getpid(self):
        return _call.worker.pid if _call.worker else os.getpid()

    def kill(self, pid, number):
        if _call.worker and pid == _call.worker.pid:
            raise _Died
        os.kill(pid, number)

    def __getattr__(self, name):
        return getattr(os, name)


def _pretences(hosts):
    def skipping(clock):
        return lambda: clock() + hosts.skipped_s + _call.slept_s

    return [
        mock.patch.multiple(
            time, monotonic=skipping(time.monotonic), time=skipping(time.time), sleep=_sleep
        ),
        mock.patch.object(os, "_exit", _exit),
        mock.patch.object(subprocess.Popen, "__init__", _popen),
        mock.patch.object(modelled, "os", _WorkersOs()),
        mock.patch.object(modelled.Modelled, "_hang", _hang),
    ]


@contextmanager
def in_process():
    """Within this, every command runs on the hosts that it yields."""
    hosts = InProcessHosts()
    with ExitStack() as stack:
        unmade = _pretences(hosts)

        def connect(connection):
            while unmade:  # only a test that opens a fleet has its clock changed
                stack.enter_context(unmade.pop())
            return hosts.connected(connection)

        stack.enter_context(mock.patch.object(Connection, "_hosts", connect))
        yield hosts


def run_cli(*arguments, status=0):
    """Call the command line here, require the exit status, and return it as a finished process."""
    words, output, errors = [*map(str, arguments)], _stream(), _stream()
    with (
        redirect_stdout(output),
        redirect_stderr(errors),
        mock.patch.object(sys, "argv", ["fleetsearch", *words]),
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        try:
            code = main(words)
        except SystemExit as ending:
            code = ending.code
    texts = [stream.buffer.getvalue().decode() for stream in (output, errors)]
    done = subprocess.CompletedProcess(words, code or 0, *texts)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def _stream():
    return io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)


if __name__ == "__main__":
    with in_process():
        main()
