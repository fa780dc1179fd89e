"""From the user's options to a Fleet."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from fleetsearch.backends.registry import backend_class, loaded_traits
from fleetsearch.fleet.discovery.cluster import Cluster, NoCluster, find_cluster, resolve
from fleetsearch.fleet.discovery.machine import Machine, inspect_machine, translate_amd_mask
from fleetsearch.fleet.discovery.places import Places
from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.fleet.hosts import Hosts
from fleetsearch.fleet.interrupt import deferred_interrupt
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.fleet.ray.local import local_ray
from fleetsearch.records.backend_traits import CPU_BACKEND, OWN_BACKEND, traits_of
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.faults import DeviceError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.tables.shape_files import read_replay_table


class Connection:
    """The way to a Fleet. Making one checks the options, and `open` starts or joins Ray."""

    def __init__(self, options: FleetOptions, gpu_backend: str = OWN_BACKEND) -> None:
        translate_amd_mask()
        self.table_file = None if options.table is None else read_replay_table(options.table)
        self.table = self.table_file.rows if self.table_file else None
        if self.table_file:
            options = replace(options, dtype=self.table_file.named("dtype", options.dtype))
        self.options, self.gpu_backend = options, gpu_backend
        self.layout: Layout = "nt"
        self.falls_back = False  # as in Setup
        self.continued: dict[str, tuple[str, str]] = {}  # the same
        self.choose_layout(None)
        if options.backend and not options.traits.built_in:
            _load_users_backend(options.backend, options)
        # A program that has connected to Ray itself keeps its connection.
        self.connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if self.connected and (options.local or options.address):
            raise InputError("this process is already connected to Ray: omit `local` and `address`")
        found = None if self.connected else find_cluster(options)
        self.cluster = found if isinstance(found, Cluster) else None
        self.why_local = found.reason if isinstance(found, NoCluster) else None
        self.machine = self._inspect_machine() if isinstance(found, NoCluster) else None

    def _inspect_machine(self) -> Machine:
        try:
            return inspect_machine(self.options, self.gpu_backend)
        except (InputError, RunError) as error:
            if not self.why_local:
                raise
            raise type(error)(f"{error}; {self.why_local}") from error

    @property
    def backend(self) -> str | None:
        """The backend, unless it depends on what a cluster turns out to have."""
        return self.machine.backend if self.machine else self.options.named_backend

    def choose_layout(self, asked: str | None, default: str = "nt") -> Layout:
        """Settle the run's layout: the one asked for, or a table's own, or the default."""
        command = self.options.command
        if command and "{layout}" not in command and asked not in (None, "nt"):
            raise InputError(
                f"--layout {asked}: --command has no {{layout}} to tell the program by"
            )
        if self.table_file:
            asked = self.table_file.named("layout", asked)
        self.layout = cast(Layout, asked or default)
        return self.layout

    @contextmanager
    def open(
        self, watcher: Watcher | None = None, shapes: Sequence[Shape] | None = None
    ) -> Iterator[Fleet]:
        """Start or join Ray. `shapes`, where known, limit what is compiled and may be controls."""
        options, watcher = self.options, watcher or Watcher()
        for note in self.table_file.notes if self.table_file else ():
            watcher.note(note)
        if self.why_local:
            watcher.note(f"{self.why_local}: running on this machine")
        if self.cluster:
            watcher.note(f"joining {self.cluster}")
        with self._hosts() as hosts:
            expected = self.cluster.hosts if self.cluster else ()
            missing = _await_hosts(hosts, expected, options.wait, watcher)
            setup = self._setup(self.backend or self._clusters_backend(hosts, missing))
            places = Places(setup, options, self.machine)
            with deferred_interrupt() as interrupted:
                yield Fleet(setup, options, hosts, places, watcher, shapes, missing, interrupted)

    def _clusters_backend(self, hosts: Hosts, missing: Sequence[str]) -> str:
        if any("GPU" in node.resources for node in hosts.nodes()):
            return self.gpu_backend
        if missing:
            raise RunError(
                f"the cluster has no GPU without {', '.join(missing)}: give a longer --wait, "
                "or see why with `ray monitor cluster.yaml`"
            )
        return CPU_BACKEND

    def _setup(self, backend: str) -> Setup:
        options = self.options
        return Setup(
            backend,
            options.dtype,
            options.kernel,
            options.command,
            table=Path(options.table).name if options.table else None,
            table_rows=b"" if self.table is None else self.table.tobytes(),
            table_layout=self.layout,
            no_gpu_seen=self.backend is None and traits_of(backend).on_cpu,
            by_default=options.named_backend is None,
            continued=self.continued,
            falls_back=self.falls_back,
            code=dict(options.code),
        )

    @contextmanager
    def _hosts(self) -> Iterator[Hosts]:
        with ExitStack() as stack:
            head_starts = None
            if machine := self.machine:
                count = None if machine.mask is None else len(machine.mask)
                head_starts = stack.enter_context(local_ray(count, machine.mask, machine.backend))
            elif self.cluster:
                from fleetsearch.fleet.ray.join import join

                stack.enter_context(join(self.cluster, self.options.backend))
            from fleetsearch.fleet.ray import internals, pinned

            stack.enter_context(internals.passive())
            yield stack.enter_context(closing(pinned.RayHosts(head_starts)))


def _await_hosts(
    hosts: Hosts, expected: Sequence[str], wait_s: float, watcher: Watcher
) -> list[str]:
    """Return the expected hosts, by name or address, that no node answers to in time."""

    def missing() -> list[str]:
        present = {name for node in hosts.nodes() for name in (node.host, node.address)}
        return [host for host in expected if host not in present and resolve(host) not in present]

    deadline = time.monotonic() + wait_s
    if absent := missing():
        watcher.note(f"waiting up to {wait_s:.0f} s for {', '.join(absent)}")
    while absent and time.monotonic() < deadline:
        time.sleep(0.5)
        absent = missing()
    if absent:
        watcher.note(f"going on without {', '.join(absent)}, which may still join")
    return absent


def _load_users_backend(name: str, options: FleetOptions) -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        backend_class(name, options.code)
    except DeviceError as error:
        raise InputError(error.fault.message) from error
    if options.slots and loaded_traits(name, options.code).on_torch:
        raise InputError("--slots is not for a function, which runs on each device that torch has")
