"""A private Ray for this machine: on loopback, behind a token, and contacting nothing."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ray
from ray._private import node, ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.job_config import JobConfig

from fleetsearch.backends import children
from fleetsearch.backends.host import usable_cores
from fleetsearch.fleet.machine import MASK
from fleetsearch.fleet.shutdown import shut_down
from fleetsearch.model.errors import RunError

OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum: results are a few hundred bytes


@contextmanager
def local_ray(num_gpus: int | None, mask: list[str] | None = None) -> Iterator[None]:
    """Run Ray with these GPUs; with None, with the accelerators that it finds."""
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # 0 makes 127.0.0.1 the node's address
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # a user's program keeps sight of its GPUs
    } | ({MASK: ",".join(mask)} if mask else {})
    real_home, mark = str(Path.home()), secrets.token_hex(8)
    # Ray's agents would outlive a killed driver by a minute. They keep the mark in sight of the
    # guard only if their process title does not overwrite their environment.
    marked = {children.MARK: mark, "SPT_NOENV": "1"}
    with (
        children.guard(mark),
        tempfile.TemporaryDirectory(prefix="fleetsearch-") as home,
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read when Ray is imported
    ):
        # Ray's dashboard process starts even when switched off, asks cloud metadata services
        # where it runs unless this file exists, and takes seconds. So it is not started either.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            with (
                mock.patch.dict(os.environ, marked, HOME=home),
                mock.patch.object(node.Node, "start_api_server"),
            ):
                _start(num_gpus, real_home)
            yield
        finally:
            shut_down()
            AuthenticationTokenLoader.instance().reset_cache()


def _start(num_gpus: int | None, real_home: str) -> None:
    try:
        ray.init(
            "local",
            num_cpus=usable_cores(),
            num_gpus=num_gpus,
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            log_to_driver=False,
            # So that a worker can import whatever this process could, the user's backend included.
            job_config=JobConfig(_py_driver_sys_path=[os.path.abspath(p) for p in sys.path]),
            logging_level=logging.ERROR,
            runtime_env={"env_vars": {"HOME": real_home}},
            _system_config={
                # Workers started ahead of time belong to no slot, and would never be used.
                "enable_worker_prestart": False,
                "prestart_worker_first_driver": False,
                "kill_idle_workers_interval_ms": 0,  # never
            },
        )
    except Exception as error:
        raise RunError(f"Ray did not start: {error}") from error
