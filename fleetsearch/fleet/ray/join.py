"""Joining a running Ray cluster. Nothing here can start one."""

import logging
import re
import socket
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import grpc
import ray
from ray.exceptions import AuthenticationError

from fleetsearch.fleet.discovery.cluster import CLIENT_PORT, Address, Cluster, resolve
from fleetsearch.fleet.ray import internals, tasks
from fleetsearch.fleet.ray.driver import driving
from fleetsearch.fleet.ray.shipping import gathered_code
from fleetsearch.fleet.ray.tunnel import tunnel
from fleetsearch.records.errors import RunError

ANSWER_S = 15.0
CLIENT_TRIES = 4


@contextmanager
def join(cluster: Cluster, backend: str | None) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            address = _reach(cluster, stack)
        except OSError as error:
            reason = error.strerror or error
            raise RunError(f"{cluster} does not answer ({reason}){cluster.remedy}") from error
        try:
            _drive(partial(_connect, address, backend), stack)
        except Exception as error:
            raise RunError(f"cannot join {cluster}: {_explain(error, cluster)}") from error
        try:
            yield
        except Exception as error:  # Ray Client has no one exception for a lost connection
            if ray.is_initialized() and not isinstance(error, grpc.RpcError):
                raise
            raise RunError(f"the connection to {cluster} was lost") from error


def _drive(connect: Callable[[], None], stack: ExitStack) -> None:
    """Connect as a driver, and retry: a race in gRPC now and then kills a Ray Client's server."""
    for left in reversed(range(CLIENT_TRIES)):
        try:
            stack.enter_context(driving(connect))
            break
        except Exception as error:
            if not left or "Starting Ray client server failed" not in str(error):
                raise


def _reach(cluster: Cluster, stack: ExitStack) -> Address:
    """An address that answers, and that Ray can use from this machine."""
    address = cluster.address
    if cluster.login:
        port = stack.enter_context(tunnel(address.host, cluster.login, address.port))
        address = Address("127.0.0.1", port, client=True)
    _knock(address)
    if address.client:
        return address
    direct = Address(resolve(internals.outward_host(address.host)), address.port)
    if _has_node_here(direct):
        return direct
    address = Address(address.host, CLIENT_PORT, client=True)  # Ray's own driver would crash
    try:
        _knock(address)
    except OSError as error:
        raise RunError(
            f"this machine is no node of {cluster}, and {address} does not answer: "
            "run on one of its nodes, or give its Ray Client port as --address ray://HOST:PORT"
        ) from error
    return address


def _knock(address: Address) -> None:
    """Raise OSError unless a gRPC server listens there. Ray itself would keep trying."""
    socket.create_connection((address.host, address.port), ANSWER_S).close()
    with internals.channel(address.endpoint) as channel:
        ready = grpc.channel_ready_future(channel)
        try:
            ready.result(ANSWER_S)
        except grpc.FutureTimeoutError:
            ready.cancel()
            raise ConnectionError("Ray is not listening there") from None


def _has_node_here(address: Address) -> bool:
    joined = map(Address.parse, internals.joined_addresses())
    return any(Address(resolve(each.host), each.port) == address for each in joined)


def _connect(address: Address, backend: str | None) -> None:
    with gathered_code(backend) as code, warnings.catch_warnings(action="ignore"):
        ours = {"working_dir": code, "env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
        # Ray refuses to merge what a submitted job has set too, whose folder holds its code anyway.
        submitted = internals.submitted_runtime_env()
        if "working_dir" in submitted:
            del ours["working_dir"]
        if "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO" in submitted.get("env_vars", {}):
            del ours["env_vars"]
        ray.init(
            str(address),
            runtime_env=ours,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    if address.client:
        ray.put(tasks.perform)  # the head unpickles every task, so it needs the libraries too


def _explain(error: Exception, cluster: Cluster) -> str:
    text = str(error).strip()
    if isinstance(error, AuthenticationError):
        return (
            "this machine lacks its token: copy the head's ~/.ray/auth_token here or set "
            "RAY_AUTH_TOKEN; if it has none, set RAY_AUTH_MODE=disabled"
        )
    if isinstance(error, ImportError):
        library = error.name or "a library"
        return f"its head lacks {library}: run `pip install .` in a checkout on every host"
    if "client connection timeout" in text:
        return f"that is not Ray Client's port, which is usually {CLIENT_PORT}"
    if theirs := re.search(r"started with:\s+Ray: (\S+)\s+Python: (\S+)", text):
        python = "{}.{}".format(*sys.version_info)
        fix = f"write {python} after cluster_install.sh in cluster.yaml, and run `ray up` again"
        return (
            f"it runs Ray {theirs[1]} on Python {theirs[2]}, and this is Ray {ray.__version__} on "
            f"Python {python}: {fix if cluster.file else 'install its versions here'}"
        )
    return (text or type(error).__name__).splitlines()[-1]
