"""A private Ray for this machine: on loopback, behind a token, and contacting nothing."""

import logging
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

from fleetsearch.backends.external import children
from fleetsearch.backends.host import usable_cores
from fleetsearch.fleet.discovery.machine import MASK
from fleetsearch.fleet.ray.head_start import head_starts
from fleetsearch.records.errors import RunError

OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum: results are a few hundred bytes
LONGEST_FOLDER_BYTES = 43  # Ray's sockets lie 64 deeper, and a socket's path has at most 107
FATAL_LINE = re.compile(r"^\[[\d\-:, ]+ C \d+ \d+\] (.+)", re.MULTILINE)
PREFIX = "fleetsearch-"
RAYS_OWN = "r"  # within our folder, which so stays private: Ray opens its own to every user


@contextmanager
def local_ray(
    num_gpus: int | None, mask: list[str] | None = None, backend: str | None = None
) -> Iterator[dict[str, str]]:
    """Run Ray with these GPUs; with None, with the accelerators that it finds.

    For a CUDA backend, each GPU is opened meanwhile. This yields the commands that then make its
    process a worker, by GPU.
    """
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # 0 makes 127.0.0.1 the node's address
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # a user's program keeps sight of its GPUs
    } | ({MASK: ",".join(mask)} if mask else {})
    mark = secrets.token_hex(8)
    # Ray's agents would outlive a killed driver by a minute. They keep the mark in sight of the
    # guard only if their process title does not overwrite their environment.
    marked = {children.MARK: mark, "SPT_NOENV": "1"}
    with (
        _short_folder() as folder,
        children.guard(mark),
        mock.patch.dict(os.environ, environment),
        head_starts(backend, mask or [], folder, marked) as commands,
    ):
        from fleetsearch.fleet.ray import internals
        from fleetsearch.fleet.ray.driver import driving

        try:
            with internals.local_settings(), driving(partial(_start, num_gpus, folder, marked)):
                yield commands
        finally:
            children.reap(mark)  # before their folder is removed


def _short_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder of our own, since $TMPDIR/ray may be another user's."""
    problem = "no path is short enough"
    for parent in os.environ.get("RAY_TMPDIR"), tempfile.gettempdir(), "/tmp", "/dev/shm":
        if not parent:
            continue
        longest = Path(parent, f"{PREFIX}12345678", RAYS_OWN).absolute()
        if len(os.fsencode(longest)) <= LONGEST_FOLDER_BYTES:
            try:
                return tempfile.TemporaryDirectory("", PREFIX, os.path.abspath(parent), True)
            except OSError as error:
                problem = f"{parent}: {error.strerror}"
    raise RunError(f"Ray needs a temporary folder ({problem}): set RAY_TMPDIR to a short path")


def _start(num_gpus: int | None, folder: str, marked: dict[str, str]) -> None:
    from fleetsearch.fleet.ray import internals

    home = os.path.expanduser("~")
    workers_home = home if os.path.isabs(home) else folder  # a user may have none
    try:
        # With this file at home, not even a dashboard would ask a cloud's metadata service.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, marked, HOME=folder):
            internals.start_local(
                os.path.join(folder, RAYS_OWN),
                cores=usable_cores(),
                num_gpus=num_gpus,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": workers_home}},
            )
    except Exception as error:
        raise RunError(f"Ray did not start: {_last_words(folder) or error}") from error


def _last_words(folder: str) -> str | None:
    """What one of Ray's processes logged as fatal. Its logs go with the folder."""
    for log in Path(folder, RAYS_OWN).glob("session_latest/logs/*"):
        if log.is_file() and (fatal := FATAL_LINE.search(log.read_text(errors="replace"))):
            return fatal[1][:300]
    return None
