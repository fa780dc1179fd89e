"""Backends by name."""

from collections.abc import Mapping
from importlib import import_module

from fleetsearch.backends.base import Backend
from fleetsearch.records.faults import DeviceError, FaultKind

BUILT_IN = {
    "numba": "fleetsearch.backends.nvidia.numba:NumbaBackend",
    "cublas": "fleetsearch.backends.nvidia.cublas:CublasBackend",
    "cpu": "fleetsearch.backends.cpu.backend:CpuBackend",
    "torch": "fleetsearch.backends.torch.backend:TorchBackend",
    "command": "fleetsearch.backends.external.command:CommandBackend",
    "replay": "fleetsearch.backends.external.replay:ReplayBackend",
}
CUDA_BACKENDS = ("numba", "cublas")


def backend_class(name: str, code: Mapping[str, bytes] | None = None) -> type[Backend]:
    """A built-in backend, or the user's class or function: from `code`, or by `module:name`."""
    module, _, attribute = BUILT_IN.get(name, name).partition(":")
    try:
        if code and name in code:
            from fleetsearch.backends.notebook_code import unpack

            found = unpack(code[name])
        else:
            found = getattr(import_module(module), attribute)
        if callable(found) and not isinstance(found, type):
            from fleetsearch.backends.torch.function import as_backend

            found = as_backend(found)
    except Exception as error:
        message = f"cannot load the {name} backend: {type(error).__name__}: {error}"
        if name == "torch" or (isinstance(error, ImportError) and error.name == "torch"):
            message += '; install torch with pip install ".[torch]"'
        elif name not in BUILT_IN:
            message += "; check the name, and install what it imports on every host"
        raise DeviceError(FaultKind.SETUP, message) from error
    if not (isinstance(found, type) and issubclass(found, Backend)):
        message = f"{name} is not a subclass of fleetsearch.Backend, nor a function of two tensors"
        raise DeviceError(FaultKind.SETUP, message)
    return found


def is_function(name: str, code: Mapping[str, bytes] | None = None) -> bool:
    """Whether it is a user's function, which may be meant for some sizes only."""
    return name not in BUILT_IN and getattr(backend_class(name, code), "wraps_function", False)


def runs_on_torch(name: str, code: Mapping[str, bytes] | None = None) -> bool:
    """Whether it takes any accelerator that torch drives, and the CPU where there is none."""
    return name == "torch" or is_function(name, code)
