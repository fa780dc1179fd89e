"""Start Ray on a worker of cluster.yaml, and end it when the head stops.

`ray down` only stops the head of a local provider. So this stays in the background, and ends the
processes that it started once the head has closed its port.

Usage: cluster_worker.py HEAD:PORT [options of `ray start`]
"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

POLL_S = 2.0
SILENCE_S = 120.0  # the head has given this host up by then, and starts it afresh if it returns
GRACE_S = 10.0


def start_ray(address: str, options: list[str]) -> int:
    """Return the process group of all that `ray start` leaves running."""
    # Ray would take the address of the default route. The head restarts a worker again and again
    # unless it reports under the address in cluster.yaml, at which this ssh session arrived.
    own = os.environ["SSH_CONNECTION"].split()[2]
    start = [sys.executable, "-m", "fleetsearch.fleet.start_node", "ray", "start"]
    starter = subprocess.Popen(
        [*start, f"--address={address}", f"--node-ip-address={own}", *options],
        env=os.environ | {"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"},
        start_new_session=True,
    )
    if status := starter.wait():
        sys.exit(status)
    return starter.pid


def leave_session() -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if os.fork():
        os._exit(0)
    os.setsid()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)


def outlast_head(address: str, group: int) -> None:
    host, _, port = address.rpartition(":")
    heard = time.monotonic()
    while time.monotonic() - heard < SILENCE_S:
        time.sleep(POLL_S)
        os.killpg(group, 0)
        try:
            socket.create_connection((host, int(port)), POLL_S).close()
        except ConnectionRefusedError:
            return
        except OSError:
            continue
        heard = time.monotonic()


def end(group: int) -> None:
    from fleetsearch.fleet.ray import internals

    internals.forget_started_address()  # as `ray stop` does
    os.killpg(group, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_S
    while time.monotonic() < deadline:
        time.sleep(0.2)
        os.killpg(group, 0)
    os.killpg(group, signal.SIGKILL)


def main(address: str, *options: str) -> None:
    group = start_ray(address, list(options))
    leave_session()
    with suppress(ProcessLookupError):  # the group is empty: nothing is left to do
        outlast_head(address, group)
        end(group)


if __name__ == "__main__":
    main(*sys.argv[1:])
