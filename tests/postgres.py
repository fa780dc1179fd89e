import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

PASSWORD = "s3cret-w0rd"


class Server(NamedTuple):
    url: str  # with the password
    start: Callable
    stop: Callable


@pytest.fixture(scope="session")
def postgres(postgres_server):
    return postgres_server.url


@pytest.fixture(scope="session")
def postgres_server():
    """A real server that lives as long as the tests."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        pytest.skip("needs PostgreSQL's server")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(found[-1]).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "searcher", "--pwfile=password", "--auth=scram-sha-256", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k {folder}"
        server = Server(
            f"postgresql://searcher:{PASSWORD}@127.0.0.1:{port}/postgres",
            partial(run, "pg_ctl", "start", "-w", "-l", "log", "-o", options),
            partial(run, "pg_ctl", "stop", "-m", "immediate"),
        )
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, folder):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return f"sqlite:///{folder}/studies.db"
