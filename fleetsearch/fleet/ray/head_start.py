"""Opening each local GPU while Ray is still starting, in the process that will be its worker.

Ray runs `handover.py` in place of a worker's Python. That sends its arguments and environment
here, and this process carries on as the worker. If it cannot, the worker starts as any other does.
"""

import json
import os
import runpy
import shlex
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fleetsearch.backends.registry import backend_class
from fleetsearch.fleet.discovery import census
from fleetsearch.fleet.discovery.machine import MASK
from fleetsearch.fleet.ray import handover
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.setup import Setup


@contextmanager
def head_starts(
    backend: str | None, gpus: Sequence[str], folder: str, marked: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    """Yield, for each GPU, the command for Ray's `py_executable`. `folder` must be private."""
    commands = {}
    with ExitStack() as stack:
        for number, gpu in enumerate(gpus if traits_of(backend).needs_nvidia else ()):
            path = os.path.join(folder, f"gpu-{number}")
            own = {MASK: gpu, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
            with socket.create_server(path, family=socket.AF_UNIX) as listener:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__, str(backend), str(listener.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[listener.fileno()],
                    env={**os.environ, **marked, **own},
                    start_new_session=True,  # Ray ends a worker's whole process group
                )
            stack.callback(process.poll)  # without waiting for one that is stuck in the driver
            stack.callback(process.kill)
            commands[gpu] = shlex.join([sys.executable, "-I", "-S", handover.__file__, path])
        yield commands


def _open_gpu(backend: str) -> None:
    """Open the GPU. An error ends this process, and an ordinary worker then reports it."""
    import fleetsearch.worker.work  # noqa: F401

    kind = backend_class(backend)
    try:
        kind(Setup(backend), 0).describe()
    except Exception as error:
        if (fault := kind.classify(error)).kind != FaultKind.HARDWARE:
            raise
        census.met_early.append(fault)  # once is enough to condemn a card


def _become_worker(listener: socket.socket) -> None:
    with listener:
        connection, _ = listener.accept()
    request = json.loads(connection.makefile("rb").readline())
    connection.sendall(b"+")

    def end_with_stub() -> None:
        try:
            connection.recv(1)
        finally:
            os._exit(1)

    threading.Thread(target=end_with_stub, daemon=True).start()
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.argv = request["arguments"]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _listener = socket.socket(fileno=int(sys.argv[2]))
    _listener.set_inheritable(False)
    _open_gpu(sys.argv[1])
    _become_worker(_listener)
