"""What a host really has, so that a device which gets no slot is at least named."""

import os
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from fleetsearch.backends.nvidia.nvml import UNREADABLE, local_gpus
from fleetsearch.backends.registry import loaded_traits
from fleetsearch.records.device import Device
from fleetsearch.records.errors import RunError
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.worker.session import Session

_VENDORS = {"0x1002": "AMD", "0x8086": "Intel"}

met_early: list[Fault] = []  # by this process, before it became a worker


@dataclass(frozen=True)
class Census:
    """The GPUs that one host has."""

    nvidia: int = 0  # whole GPUs and MIG slices
    sliced: bool = False
    others: dict[str, int] = field(default_factory=dict)  # by maker
    problem: str = ""  # with NVIDIA's driver

    def unserved(self, offered: int, drives_others: bool) -> str | None:
        """What is left out where `offered` GPUs get a slot, and how to have it measured."""
        if self.problem and not offered:
            return self.problem
        if self.nvidia > offered:
            what = "NVIDIA GPUs and MIG slices" if self.sliced else "NVIDIA GPUs"
            fix = "put `python -m fleetsearch.fleet.start_node` before its `ray start`"
            return f"Ray offers {offered} of its {self.nvidia} {what}: {fix}"
        if not self.nvidia and sum(self.others.values()) > offered:
            cards = " and ".join(f"{count} {maker}" for maker, count in self.others.items())
            if drives_others:
                return f"Ray offers {offered} of its {cards} GPUs: start Ray with --num-gpus"
            return f"its {cards} GPUs are not measured: use --backend torch or --command"
        return None


def take_census(root: Path = Path("/")) -> Census:
    """Count the GPUs of the host that this runs on, without starting any GPU's runtime."""
    makers = [
        _VENDORS.get(vendor.read_text().strip())
        for vendor in root.glob("sys/class/drm/renderD*/device/vendor")
        if (root / "dev/dri" / vendor.parents[1].name).exists()  # a container has only its own
    ]
    others = dict(Counter(sorted(filter(None, makers))))
    try:
        gpus = local_gpus(root)
    except RunError as error:
        return Census(others=others, problem=str(error))
    return Census(sum(len(gpu.units) for gpu in gpus), any(gpu.mig for gpu in gpus), others)


@dataclass(frozen=True)
class Opened:
    """The result of a worker's first job."""

    device: Device
    in_sight: int  # the devices that this worker could have opened by another index


def open_device(session: Session) -> Opened:
    """Open the worker's device, and count the accelerators that torch sees and Ray may not."""
    for fault in met_early:
        raise DeviceError(fault.kind, fault.message, fault.code)
    device = session.open()[1]
    if device.kind == "cpu" and os.environ.get("CUDA_VISIBLE_DEVICES", "").startswith(UNREADABLE):
        raise DeviceError(FaultKind.BUSY, "the card does not answer: check `nvidia-smi`")
    if (
        device.kind == "cpu"
        or not loaded_traits(session.setup.backend, session.setup.code).on_torch
    ):
        return Opened(device, 1)
    return Opened(device, sys.modules["torch"].accelerator.device_count())
