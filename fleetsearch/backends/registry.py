"""Backends by name."""

from collections.abc import Mapping
from importlib import import_module

from fleetsearch.backends.base import Backend
from fleetsearch.records.backend_traits import USERS_FUNCTION, BackendTraits, traits_of
from fleetsearch.records.faults import DeviceError, FaultKind


def backend_class(name: str, code: Mapping[str, bytes] | None = None) -> type[Backend]:
    """A built-in backend, or the user's class or function: from `code`, or by `module:name`."""
    traits = traits_of(name)
    location = f"{__package__}.{traits.location}" if traits.built_in else name
    module, _, attribute = location.partition(":")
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
        if traits.on_torch or (isinstance(error, ImportError) and error.name == "torch"):
            message += '; install torch with pip install ".[torch]"'
        elif not traits.built_in:
            message += "; check the name, and install what it imports on every host"
        raise DeviceError(FaultKind.SETUP, message) from error
    if not (isinstance(found, type) and issubclass(found, Backend)):
        message = f"{name} is not a subclass of fleetsearch.Backend, nor a function of two tensors"
        raise DeviceError(FaultKind.SETUP, message)
    return found


def loaded_traits(name: str, code: Mapping[str, bytes] | None = None) -> BackendTraits:
    """A backend's traits. A user's backend is loaded, to see whether it is a function."""
    traits = traits_of(name)
    if not traits.built_in and getattr(backend_class(name, code), "wraps_function", False):
        return USERS_FUNCTION
    return traits
