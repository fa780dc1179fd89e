"""Child processes that never outlive their worker, however it dies.

A worker's descendants inherit its MARK. A guard process waits on a pipe that only the worker
holds, and kills whatever carries that mark once the pipe closes. The guard runs this file by
itself, so it imports the standard library only.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

MARK = "FLEETSEARCH_WORKER"
KEPT_OUTPUT_BYTES = 2**24  # the end of each stream
MOST_OUTPUT_BYTES = 2**28  # a program that prints more is stuck in a loop

PIPE_BYTES, POLL_MS = 2**16, 20
_STATE, _THREADS, _START_TIME = 0, 17, 19  # the fields of /proc/PID/stat, counted after the name
_guard: IO[bytes] | None = None


def guard(mark: str) -> IO[bytes]:
    """Start a guard, and return a pipe whose closing has it kill all that carries the mark."""
    environment = {name: value for name, value in os.environ.items() if name != MARK}
    reading, writing = os.pipe()
    with open(reading, "rb") as watched:
        subprocess.run(
            [sys.executable, "-I", "-S", __file__, mark],
            stdin=watched,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=environment,
            start_new_session=True,
            check=True,
        )
    return open(writing, "wb", 0)


def start_guard() -> None:
    """Guard this worker's own descendants."""
    global _guard
    _guard = guard(os.environ[MARK])


def _tell_guard(group: int) -> None:
    if _guard:
        with suppress(BrokenPipeError):
            _guard.write(b"%d\n" % group)


def run_program(words: list[str]) -> tuple[int | None, str, str]:
    """Run a program with no shell, end what it leaves behind, and return its status and output.

    The status is None if it was ended for printing too much.
    """
    pipe = subprocess.PIPE
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    ) as program:
        _tell_guard(program.pid)  # in case it clears its environment
        try:
            return _follow(program)
        finally:
            _kill(-program.pid)
            _tell_guard(0)


def _follow(program: subprocess.Popen[bytes]) -> tuple[int | None, str, str]:
    """Read the output until the program ends. A background child may keep the pipes open."""
    tails = {pipe.fileno(): bytearray() for pipe in (program.stdout, program.stderr) if pipe}
    pipes, unclosed, total = select.poll(), set(tails), 0
    for pipe in tails:
        pipes.register(pipe, select.POLLIN)
    while unclosed and total <= MOST_OUTPUT_BYTES:
        if ended := program.poll() is not None:
            _kill(-program.pid)
        ready = pipes.poll(0 if ended else POLL_MS)
        if ended and not ready:
            break
        for pipe, _ in ready:
            if not (chunk := os.read(pipe, PIPE_BYTES)):
                pipes.unregister(pipe)
                unclosed.remove(pipe)
            total += len(chunk)
            tails[pipe] += chunk
            del tails[pipe][:-KEPT_OUTPUT_BYTES]
    output, errors = (tail.decode(errors="replace") for tail in tails.values())
    return program.wait() if total <= MOST_OUTPUT_BYTES else None, output, errors


def _kill(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)


def identity(pid: int) -> tuple[int, str] | None:
    """A living process's id and start time, which together name no other. Linux only."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    dead = (
        fields[_STATE] == b"Z" and fields[_THREADS] == b"1"
    )  # no thread of it is left in the kernel
    return None if dead else (pid, fields[_START_TIME].decode())


def reap(mark: str, worker: tuple[int, str] | None = None, patience_s: float = 10.0) -> bool:
    """Kill a worker and all that carries its mark. False if something would not die."""
    entry, deadline = f"{MARK}={mark}".encode(), time.monotonic() + patience_s
    targets = {worker}  # Ray overwrites a worker's own environment with its title
    while True:
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if entry in (path / "environ").read_bytes().split(b"\0"):
                    targets.add(identity(int(path.name)))
        living = [target[0] for target in targets if target and identity(target[0]) == target]
        if not living or time.monotonic() > deadline:
            return not living
        for pid in living:
            _kill(pid)
        time.sleep(POLL_MS / 1000)


if __name__ == "__main__":
    if os.fork():  # Ray kills a worker's own children when it exits, and this must outlast it
        os._exit(0)
    running = 0
    for line in sys.stdin:
        running = int(line)
    if running:
        _kill(-running)
    reap(sys.argv[1])
