"""Every use of what Ray does not publish. tests/fleet/ray/test_internals.py fails if it changes."""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._common.utils import reset_ray_address
from ray._private import auto_init_hook, node, ray_constants, services, utils, worker
from ray._private.accelerators import NvidiaGPUAcceleratorManager, tpu
from ray._private.grpc_utils import init_grpc_channel
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR as JOB_VARIABLE
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.job_config import JobConfig

# The raylet's options that leave out the dashboard's agent, for which it would wait a second.
NO_AGENT = {
    "--dashboard_agent_command": "sh -c cat",  # it needs one that lasts until its input ends
    "--dashboard_agent_listen_port": "-1",
    "--undefok": "dashboard_agent_listen_port",  # which older versions lack
    "--metrics-agent-port": "-1",
    "--metrics_export_port": "-1",
}
SYSTEM_CONFIG = {
    # Workers started ahead of time belong to no slot, and would never be used.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "kill_idle_workers_interval_ms": 0,  # never
    "worker_niceness": 0,  # not 15, at which any other program delays its launches
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    "timeout_ms_task_wait_for_death_info": 0,
}
# The dashboard's process starts even when it is switched off, and asks cloud metadata services
# where it runs. The others scale a cluster and forward its logs.
UNWANTED_SERVICES = ("start_api_server", "start_monitor", "start_log_monitor")


# ---- A Ray of our own ----


def start_local(folder: str, cores: int, **options: Any) -> None:
    """`ray.init` on loopback, with its files in `folder` and only the services that tasks need."""
    with ExitStack() as stack:
        for name in UNWANTED_SERVICES:
            stack.enter_context(mock.patch.object(node.Node, name))
        adjusted = _adjusted(services.start_ray_process)
        stack.enter_context(mock.patch.object(services, "start_ray_process", adjusted))
        # This would import all of the dashboard to see whether it can.
        stack.enter_context(mock.patch.object(utils, "get_dashboard_dependency_error", ImportError))
        stack.enter_context(guarded_detection())
        ray.init(
            "local",
            _temp_dir=folder,
            # With a CPU to offer, Ray starts a spare process beside each worker.
            num_cpus=0,
            _system_config=SYSTEM_CONFIG | {"worker_maximum_startup_concurrency": cores},
            # So that a worker can import whatever this process could, the user's backend included.
            job_config=JobConfig(_py_driver_sys_path=[os.path.abspath(p) for p in sys.path]),
            **options,
        )


@contextmanager
def local_settings() -> Iterator[None]:
    """Put a local Ray's token and settings into effect, from the environment, while it runs."""
    os.environ.pop(JOB_VARIABLE, None)  # a submitted job's files are in its cluster, not here
    kill_all = node.Node.kill_all_processes

    def kill_at_once(self: node.Node, **options: Any) -> None:
        kill_all(self, **options | {"allow_graceful": False})

    try:
        with (
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read on import
            mock.patch.object(node.Node, "kill_all_processes", kill_at_once),
        ):
            yield
    finally:  # the caller may go on to use a Ray of their own
        AuthenticationTokenLoader.instance().reset_cache()


def _adjusted(start: Callable[..., Any]) -> Callable[..., Any]:
    def start_adjusted(command: list[str], *args: Any, **options: Any) -> Any:
        if command[0] == services.RAYLET_EXECUTABLE:
            command = [*command, *(f"{name}={value}" for name, value in NO_AGENT.items())]
        # Slurm and a closing terminal signal every process. Ray must last until the driver is done.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP})
        try:
            return start(command, *args, **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    return start_adjusted


@contextmanager
def guarded_detection() -> Iterator[None]:
    """Guard Ray's search for accelerators against a dead card and against calling out.

    Ray labels a node with the name of NVML's card 0, and does not start if that card is dead. Where
    it sees what may be a TPU, which for some versions is any VFIO device, it asks Google's metadata
    service.
    """
    ask = NvidiaGPUAcceleratorManager.get_current_node_accelerator_type

    def guarded() -> str | None:
        from ray._private.thirdparty.pynvml import NVMLError

        try:
            return ask()
        except NVMLError:
            return None

    with (
        mock.patch.object(
            NvidiaGPUAcceleratorManager, "get_current_node_accelerator_type", staticmethod(guarded)
        ),
        mock.patch.object(tpu, "_get_tpu_metadata", return_value=None),
    ):
        yield


# ---- Any connection ----


@contextmanager
def passive() -> Iterator[None]:
    """Keep Ray from acting or printing by itself.

    Once a connection is lost, its next call would start a Ray here, unprotected. And it would
    print an "Unhandled error" for each hung task whose worker we kill.
    """
    quiet = "RAY_IGNORE_UNHANDLED_ERRORS"
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(auto_init_hook, "enable_auto_connect", False))
        if quiet not in os.environ:
            os.environ[quiet] = "1"
            stack.callback(os.environ.pop, quiet, None)
        yield


@contextmanager
def driver_settings() -> Iterator[None]:
    # Ray keeps the token, and whether one is needed, from when it first read the environment.
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    with (
        passive(),
        mock.patch.object(worker, "_worker_logs_enabled", False),  # it reports each ended worker
        mock.patch.object(utils, "set_sigterm_handler"),
        # The workers' own environment has the libraries: `uv run` must not make Ray build another.
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


def submitted_runtime_env() -> dict[str, Any]:
    """The runtime environment of the `ray job submit` that runs this process, if any."""
    return json.loads(os.environ.get(JOB_VARIABLE, "{}")).get("runtime_env") or {}


def channel(endpoint: str) -> Any:
    return init_grpc_channel(endpoint, [("grpc.enable_http_proxy", 0)])


def outward_host(host: str) -> str:
    """The address that Ray puts in place of a name for loopback."""
    return services.resolve_ip_for_localhost(host)


# ---- What is known on this machine ----


def joined_addresses() -> list[str]:
    """The heads of which a node runs here."""
    getattr(services.find_gcs_addresses, "cache_clear", list)()  # Ray 2.52 has no cache
    return list(services.find_gcs_addresses())


def auto_address() -> str:
    """What `ray.init("auto")` would join, or ConnectionError."""
    return services.get_ray_address_from_environment("auto", None)


def started_address() -> str | None:
    """The head that `ray start` recorded. `ray stop` removes the record."""
    return utils.read_ray_address()


def forget_started_address() -> None:
    reset_ray_address()


def launcher_record(cluster_name: str) -> Path:
    """Where `ray up` keeps the state of a local provider's hosts."""
    from ray.autoscaler._private.local.config import get_state_path

    return Path(get_state_path(cluster_name))


def ray_command(arguments: list[str]) -> None:
    """The `ray` program, in this process."""
    from ray.scripts.scripts import cli

    cli.main(arguments, "ray")
