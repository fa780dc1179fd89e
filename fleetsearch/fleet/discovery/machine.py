"""What this machine offers in local mode, worked out before Ray starts and without CUDA."""

import os
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec

from fleetsearch.backends.cpu.backend import CPU_DTYPES
from fleetsearch.backends.nvidia.nvml import LocalGpu, local_gpus
from fleetsearch.backends.nvidia.requirements import check_cuda_install
from fleetsearch.backends.registry import backend_class, loaded_traits
from fleetsearch.fleet.discovery.census import take_census
from fleetsearch.fleet.options import FleetOptions, names_device
from fleetsearch.records.backend_traits import CPU_BACKEND
from fleetsearch.records.errors import InputError, RunError

MASK = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Machine:
    """The backend and the GPUs of a local run."""

    backend: str
    mask: list[str] | None = None  # the GPUs to give Ray. None: it finds the accelerators itself
    gpus: list[LocalGpu] = field(default_factory=list)


def inspect_machine(options: FleetOptions, gpu_backend: str) -> Machine:
    """Choose the backend and the GPUs, and check that they can be used."""
    named = options.named_backend
    gpus = local_gpus() if named is None or options.traits.needs_nvidia else []
    backend = named or (gpu_backend if gpus else CPU_BACKEND)
    traits = loaded_traits(backend, options.code)
    if traits.needs_nvidia:
        if not gpus:
            raise RunError(f"the {backend} backend needs an NVIDIA GPU, and this machine has none")
        check_cuda_install()
        return Machine(backend, _mask(gpus, options.wanted_devices), gpus)
    if options.command and "{" not in (program := shlex.split(options.command)[0]):
        _require_program("command", program)
    if options.reset_command:
        _require_program("reset-command", shlex.split(options.reset_command)[0])
    if traits.on_cpu:
        _check_cpu(options)
    if traits.on_torch:
        if traits.built_in and not find_spec("torch"):
            raise InputError('the torch backend needs torch: pip install ".[torch]"')
        return Machine(backend, _torch_mask())
    takes_accelerators = not traits.built_in and backend_class(backend, options.code).resource
    return Machine(backend, None if takes_accelerators else [])


def _check_cpu(options: FleetOptions) -> None:
    if options.wanted_devices and not options.backend:
        raise InputError("--devices: this machine has no NVIDIA GPU")
    if options.dtype not in (None, *CPU_DTYPES):
        raise InputError(f"the cpu backend has no {options.dtype}: use --dtype fp32 or fp64")


def _torch_mask() -> list[str] | None:
    """The NVIDIA GPUs that this user may open. Ray's own count would include the others."""
    with suppress(RunError):
        if MASK not in os.environ and (gpus := local_gpus()) and "AMD" not in take_census().others:
            return [unit for gpu in gpus for unit in gpu.units]
    return None


def translate_amd_mask() -> None:
    """Turn Slurm's ROCR_VISIBLE_DEVICES, which Ray refuses alone, into a mask for HIP."""
    if (mask := os.environ.get("ROCR_VISIBLE_DEVICES")) is not None:
        shown = [item for item in mask.split(",") if item.strip()]
        os.environ.setdefault("HIP_VISIBLE_DEVICES", ",".join(map(str, range(len(shown)))))


def _require_program(option: str, program: str) -> None:
    if not shutil.which(program):
        raise InputError(f"--{option}: {program} is not an executable program")


def _mask(gpus: list[LocalGpu], wanted: list[str] | None) -> list[str]:
    """The GPUs that the user's own mask allows and --devices names, by UUID where possible."""
    if MASK in os.environ:
        allowed = [item.strip() for item in os.environ[MASK].split(",") if item.strip()]
        if allowed and all(item.startswith("MIG-") for item in allowed):
            if wanted:
                raise InputError(f"choose MIG slices with {MASK} alone, without --devices")
            return allowed
        gpus = [g for g in gpus if any(names_device(item, g.index, g.uuid) for item in allowed)]
        if not gpus:
            raise RunError(f"{MASK} hides every GPU: unset it, or ask for --backend cpu")
        # CUDA puts the fastest model first, so on a mixed machine only it can read the indices.
        if not wanted and len({gpu.name for gpu in local_gpus()}) > 1:
            return allowed
    for item in wanted or ():
        if len([gpu for gpu in gpus if names_device(item, gpu.index, gpu.uuid)]) != 1:
            there = ", ".join(f"{gpu.index} ({gpu.uuid})" for gpu in gpus)
            raise InputError(f"--devices {item} does not name one of the visible GPUs: {there}")
    if wanted:
        gpus = [g for g in gpus if any(names_device(item, g.index, g.uuid) for item in wanted)]
    if sliced := [gpu.index for gpu in gpus if gpu.mig]:
        raise RunError(
            f"GPU {sliced[0]} is cut into MIG slices: list their UUIDs (nvidia-smi -L) in {MASK}, "
            "or choose whole GPUs with --devices"
        )
    return [gpu.uuid for gpu in gpus]
