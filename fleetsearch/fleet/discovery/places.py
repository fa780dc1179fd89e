"""Where on the nodes the devices are."""

import os
from collections.abc import Sequence

from fleetsearch.backends.host import usable_cores
from fleetsearch.backends.registry import backend_class, loaded_traits
from fleetsearch.fleet.discovery.census import Census
from fleetsearch.fleet.discovery.machine import Machine
from fleetsearch.fleet.hosts import Node, Place
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.setup import Setup

ACCELERATORS = ("GPU", "HPU", "NPU", "TPU", "neuron_cores")  # Ray's names for them
# Each of these, if set, keeps Ray from showing a worker only its own GPU.
NO_MASK = "RAY_EXPERIMENTAL_NOSET_{}"
MASKS = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ONEAPI_DEVICE_SELECTOR",
)


class Places:
    """The rule that says which devices of a node get a slot."""

    def __init__(self, setup: Setup, options: FleetOptions, machine: Machine | None) -> None:
        self.setup, self.options, self.machine = setup, options, machine
        self._traits = loaded_traits(setup.backend, setup.code)
        # torch and a cluster's programs take any accelerator, and also run where there is none.
        self._takes_any = self._traits.on_torch or bool(setup.command and not machine)
        self._resources = self._wanted_resources()

    def _wanted_resources(self) -> list[str]:
        if self.options.slots:
            return []
        if self._takes_any:
            return list(ACCELERATORS)
        return list(filter(None, [backend_class(self.setup.backend, self.setup.code).resource]))

    def survey(self, nodes: Sequence[Node]) -> dict[str, list[Place]]:
        """The places on each node."""
        resources = self._resources
        if self._takes_any:
            resources = [r for r in resources if any(r in node.resources for node in nodes)]
        return {node.id: self._on(node, resources) for node in nodes}

    def _on(self, node: Node, resources: list[str]) -> list[Place]:
        resource = next((name for name in resources if name in node.resources), None)
        numbers: Sequence[int] = range(int(node.resources.get(resource or "", 0)))
        if not resources:
            wanted = self.options.wanted_devices or []
            numbers = range(self.options.slots or 1)
            if self.setup.command and not self.options.slots and wanted:
                numbers = [int(item) for item in wanted if item.isdecimal()]
        # On this machine we name each worker's GPU, so that it can be opened before Ray is up.
        gpus = self.machine.mask if self.machine and resource == "GPU" else None
        environment = {}
        if not self._traits.needs_nvidia:
            # Ray would hold a task that asks for no CPU to one thread.
            threads = str(max(1, int(node.resources.get("CPU", usable_cores()))))
            own = os.environ.get("OMP_NUM_THREADS") if self.machine else None
            environment["OMP_NUM_THREADS"] = own or threads
        if resource == "GPU":
            environment |= {NO_MASK.format(mask): "" for mask in MASKS}
            if gpus:
                environment[NO_MASK.format(MASKS[0])] = "1"
            elif "{device}" in (self.setup.command or ""):  # the program picks its own
                environment |= {NO_MASK.format(mask): "1" for mask in MASKS}
        return [Place(node, n, resource, environment, gpus[n] if gpus else None) for n in numbers]

    @property
    def needs_census(self) -> bool:
        """Whether every GPU is meant to be measured, and one could be overlooked."""
        if self.options.wanted_devices or self.options.slots:
            return False
        if self.machine:  # a mask is complete, and torch counts for itself
            return self.options.named_backend is None and self.machine.mask == []
        return "GPU" in self._resources or self.setup.no_gpu_seen

    def unserved(self, node: Node, census: Census, slots: Sequence[Place]) -> str | None:
        if self._traits.on_torch and any(place.resource is None for place in slots):
            return None
        offered = len([place for place in slots if place.resource == "GPU"])
        drives_others = not (self._traits.needs_nvidia or self._traits.on_cpu)
        problem = census.unserved(offered, drives_others)
        return problem and f"{node.host}: {problem}"
