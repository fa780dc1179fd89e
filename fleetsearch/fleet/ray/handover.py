"""Stands in for a worker's Python, and hands its task to the process of `head_start.py`.

Usage: handover.py SOCKET SCRIPT [ARGUMENTS]. It runs by itself, on the standard library only.
"""

import json
import os
import socket
import sys
from contextlib import suppress

PATIENCE_S = 40.0  # Ray gives a worker 60 s to register


def main(path: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        if not arguments[0].startswith("-") and _handed_over(connection, path, arguments):
            connection.settimeout(None)
            with suppress(OSError):
                connection.recv(1)  # until the worker ends
            return
    os.execv(sys.executable, [sys.executable, *arguments])


def _handed_over(connection: socket.socket, path: str, arguments: tuple[str, ...]) -> bool:
    request = json.dumps({"arguments": arguments, "environment": dict(os.environ)})
    connection.settimeout(PATIENCE_S)
    try:
        connection.connect(path)
        os.unlink(path)  # only the first worker has a head start
        connection.sendall(f"{request}\n".encode())
        return bool(connection.recv(1))
    except OSError:
        return False


if __name__ == "__main__":
    main(*sys.argv[1:])
