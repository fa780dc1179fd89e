"""Backends by name."""

from importlib import import_module

from fleetsearch.backends.base import Backend
from fleetsearch.model.faults import DeviceError, FaultKind

BUILT_IN = {
    "numba": "fleetsearch.backends.numba:NumbaBackend",
    "cublas": "fleetsearch.backends.cublas:CublasBackend",
    "cpu": "fleetsearch.backends.cpu:CpuBackend",
    "torch": "fleetsearch.backends.torch:TorchBackend",
    "command": "fleetsearch.backends.command:CommandBackend",
    "replay": "fleetsearch.backends.replay:ReplayBackend",
}
CUDA_BACKENDS = ("numba", "cublas")


def backend_class(name: str) -> type[Backend]:
    """Import a built-in backend, or the user's own `module:Class`."""
    module, _, attribute = BUILT_IN.get(name, name).partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except Exception as error:
        message = f"cannot load the {name} backend: {type(error).__name__}: {error}"
        if name == "torch":
            message += '; install it with pip install ".[torch]"'
        elif name not in BUILT_IN:
            message += "; check the name, and install what it imports on every host"
        raise DeviceError(FaultKind.SETUP, message) from error
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise DeviceError(FaultKind.SETUP, f"{name} is not a subclass of fleetsearch.Backend")
    return found
