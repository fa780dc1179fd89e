"""NVIDIA GPUs as NVML sees them. Nothing here initialises CUDA, so any process may use it."""

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pynvml

from fleetsearch.records.errors import RunError

UNREADABLE = "GPU-unreadable"  # the start of a made-up UUID
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASSES = ("0x0300", "0x0302")  # not the NVSwitches or the cards' audio functions
_FIXES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "install the NVIDIA driver, or in a container set "
        "NVIDIA_DRIVER_CAPABILITIES=compute,utility"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "load the driver with `modprobe nvidia`, or reboot",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "reboot to finish the driver's upgrade",
    pynvml.NVML_ERROR_NO_PERMISSION: "give this user access to /dev/nvidia*",
}


class LocalGpu(NamedTuple):
    """One GPU of this machine."""

    index: int  # type: ignore[assignment]  # as nvidia-smi numbers it
    uuid: str
    name: str
    mig: bool
    slices: tuple[str, ...] = ()  # their UUIDs

    @property
    def units(self) -> tuple[str, ...]:
        """The UUIDs by which CUDA can use all of it."""
        return self.slices or (self.uuid,)


def local_gpus(root: Path = Path("/")) -> list[LocalGpu]:
    """This machine's NVIDIA GPUs, whatever CUDA_VISIBLE_DEVICES says.

    Raises RunError if the machine has one but NVML cannot be used. A card that does not answer
    is listed under a made-up UUID, so that it ends as untested instead of going unnoticed.
    """
    try:
        start()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if not _has_gpu(root):
            return []
        raise _unusable(error) from error
    return [gpu for index in range(count) if (gpu := _local_gpu(index))]


def driver_versions() -> tuple[str, tuple[int, int]]:
    """The driver's own version, and the newest CUDA version that it supports."""
    try:
        start()
        driver, cuda = pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion()
    except pynvml.NVMLError as error:
        raise _unusable(error) from error
    return driver, (cuda // 1000, cuda % 1000 // 10)


@cache
def start() -> None:
    pynvml.nvmlInit()


def _unusable(error: pynvml.NVMLError) -> RunError:
    fix = _FIXES.get(error.value, "check the driver with `nvidia-smi`")
    return RunError(
        f"this machine's NVIDIA driver cannot be used ({error}): {fix}; "
        "`--backend cpu` measures the CPU instead"
    )


def _local_gpu(index: int) -> LocalGpu | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:  # another job's card
            return None
        uuid = f"{UNREADABLE}-{socket.gethostname()}-{index}"
        return LocalGpu(index, uuid, f"unreadable GPU ({error})", mig=False)
    try:
        mig = pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    except pynvml.NVMLError:
        mig = False
    return LocalGpu(index, uuid, name, mig, _slices(handle) if mig else ())


def _slices(handle: object) -> tuple[str, ...]:
    uuids = []
    with suppress(pynvml.NVMLError):
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with suppress(pynvml.NVMLError):  # the index is unused, or another job's
                piece = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
                uuids.append(pynvml.nvmlDeviceGetUUID(piece))
    return tuple(uuids)


def _has_gpu(root: Path) -> bool:
    if any(root.glob("dev/nvidia[0-9]*")):
        return True
    # A container lists all of its host's PCI devices, but has device files only for its own.
    markers = ".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io", ".singularity.d"
    if any((root / marker).exists() for marker in markers):
        return False
    if os.environ.keys() & {"KUBERNETES_SERVICE_HOST", "container"}:
        return False
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA_VENDOR
        and (device / "class").read_text().startswith(_DISPLAY_CLASSES)
        and (device / "driver").resolve().name != "vfio-pci"  # lent to a virtual machine
        for device in root.glob("sys/bus/pci/devices/*")
    )
