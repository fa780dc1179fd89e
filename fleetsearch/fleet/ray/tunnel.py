"""An ssh tunnel to the head that cannot outlive this process."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from fleetsearch.fleet.discovery.cluster_file import Auth

READY = "fleetsearch-tunnel"
SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ControlPath=none",  # a shared connection would keep the port open afterwards
    "ExitOnForwardFailure=yes",
    "IdentitiesOnly=yes",
    "ServerAliveCountMax=6",
    "ServerAliveInterval=5",
    "StrictHostKeyChecking=accept-new",
)


@contextmanager
def tunnel(host: str, auth: Auth, port: int) -> Iterator[int]:
    """Yield a port on loopback that leads to the host's own `port`, or raise OSError.

    The far end runs `cat` on a pipe that only this process holds. However this process dies, the
    pipe closes, and ssh ends with its command.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe:
        near = probe.getsockname()[1]
    command = ["ssh", "-T", "-L", f"127.0.0.1:{near}:127.0.0.1:{port}", "-l", auth.ssh_user]
    command += [f"-o{option}" for option in SSH_OPTIONS]
    if auth.ssh_private_key:
        command += ["-i", os.path.expanduser(auth.ssh_private_key)]
    if auth.ssh_proxy_command:
        command += [f"-oProxyCommand={auth.ssh_proxy_command}"]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(
            [*command, host, f"echo {READY}; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,  # after Ctrl-C the tunnel is still needed, to free the GPUs
        ) as ssh,
    ):
        try:
            if not any(READY.encode() in line for line in ssh.stdout or ()):
                ssh.wait()
                errors.seek(0)
                raise ConnectionError((errors.read().strip() or "ssh failed").splitlines()[-1])
            yield near
        finally:
            ssh.terminate()
