"""Joining a Ray cluster: one given by address, or the one that `ray up cluster.yaml` made."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fleetsearch.fleet.options import FleetOptions
from fleetsearch.model.errors import RunError


@dataclass(frozen=True)
class Cluster:
    address: str
    hosts: tuple[str, ...] = ()  # the addresses of the hosts that are expected


def find_cluster(options: FleetOptions) -> Cluster | None:
    """The cluster to run on, or None for local mode. Nothing is dialled."""
    return Cluster(options.address) if options.address else None


@contextmanager
def join(cluster: Cluster, options: FleetOptions) -> Iterator[None]:
    import ray

    try:
        ray.init(cluster.address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise RunError(f"the cluster at {cluster.address} does not answer: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()
