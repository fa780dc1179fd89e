"""Which cluster to run on: that of --address, of RAY_ADDRESS or of `ray up cluster.yaml`."""

import json
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

import psutil

from fleetsearch.fleet.discovery import cluster_file
from fleetsearch.fleet.discovery.cluster_file import Auth, ClusterFile
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.errors import InputError, RunError

CLIENT_PORT = 10001
ADDRESS = re.compile(r"(ray://)?(?:([\w.-]+)|\[([\w:.%]+)\])(?::(\d{1,5}))?")


@dataclass(frozen=True)
class Address:
    """Where a cluster's head listens."""

    host: str
    port: int
    client: bool = False  # whether it is Ray Client's

    @classmethod
    def parse(cls, text: str, source: str = "--address") -> "Address":
        if match := ADDRESS.fullmatch(text):
            client, name, ipv6, port = match.groups()
            if (client or port) and 0 < int(port or CLIENT_PORT) < 2**16:
                return cls(name or ipv6, int(port or CLIENT_PORT), bool(client))
        raise InputError(f"{source} is ray://HOST:PORT, HOST:PORT or auto, not {text!r}")

    @property
    def endpoint(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"ray://{self.endpoint}" if self.client else self.endpoint


@dataclass(frozen=True)
class Cluster:
    """A cluster to join, and the hosts that it should have."""

    address: Address
    file: Path | None = None  # that describes it
    hosts: tuple[str, ...] = ()  # that are expected
    login: Auth | None = None  # for a tunnel to `address`

    def __str__(self) -> str:
        if self.file:
            return f"the cluster of {self.file} (head {self.address.host})"
        return f"the cluster at {self.address}"

    @property
    def remedy(self) -> str:
        return f": run `ray up {self.file}` again, or give --local" if self.file else ""


@dataclass(frozen=True)
class NoCluster:
    """The decision to run on this machine alone."""

    reason: str | None = None  # given where the user may expect one


def find_cluster(options: FleetOptions) -> Cluster | NoCluster:
    """Decide from the options and from files on this machine. No host is dialled."""
    if options.address is not None:
        return Cluster(Address.parse(_auto() if options.address == "auto" else options.address))
    if options.local or (given := os.environ.get("RAY_ADDRESS")) == "local":
        return NoCluster()
    if given:
        return Cluster(Address.parse(_auto() if given == "auto" else given, "RAY_ADDRESS"))
    if not (path := cluster_file.locate()):
        return NoCluster()
    described = cluster_file.read(path)
    provider = described.provider
    if provider.type != "local" or not provider.head_ip:
        return NoCluster(f"{path} does not list its hosts (join its cluster with --address)")
    if provider.head_ip == cluster_file.PLACEHOLDER:
        return NoCluster(f"{path} names workers but no head" if provider.worker_ips else None)
    head, hosts = provider.head_ip, (provider.head_ip, *provider.worker_ips)
    if (started := _started_here()) and resolve(started.host) == resolve(head):
        return Cluster(started, path, hosts)
    # `ray down` from another machine leaves the head's own record saying that it runs.
    if _recorded_as_up(described) and not _is_this_machine(head):
        address = Address(provider.external_head_ip or head, CLIENT_PORT, client=True)
        return Cluster(address, path, hosts, described.auth)
    return NoCluster(f"the cluster of {path} is not up (`ray up {path}` starts it)")


def resolve(host: str) -> str:
    """A host's IP address, or its name if it has none."""
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        return host


def _auto() -> str:
    from fleetsearch.fleet.ray import internals

    try:
        return internals.auto_address()
    except ConnectionError:
        raise RunError("the address is auto, and no Ray is running on this machine") from None


def _started_here() -> Address | None:
    from fleetsearch.fleet.ray import internals

    try:
        return Address.parse(internals.started_address() or "")
    except (InputError, OSError):
        return None


def _recorded_as_up(described: ClusterFile) -> bool:
    """Whether `ray up` ran on this machine, and `ray down` has not since."""
    from fleetsearch.fleet.ray import internals

    path = internals.launcher_record(described.cluster_name)
    try:
        return json.loads(path.read_text())[described.provider.head_ip]["state"] == "running"
    except (FileNotFoundError, KeyError):
        return False
    except (OSError, ValueError, TypeError) as error:
        raise RunError(f"cannot tell from {path} if the cluster is up: give --local") from error


def _is_this_machine(host: str) -> bool:
    own = {each.address for addresses in psutil.net_if_addrs().values() for each in addresses}
    return resolve(host) in own
