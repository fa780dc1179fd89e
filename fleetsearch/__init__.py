"""Find the matrix sizes at which each GPU in a fleet multiplies fastest."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Imported on first use, so that `--help` and workers do not pay for Optuna, Ray or pandas.
_HOMES = {
    "search": "commands.search.command",
    "measure": "commands.measure.command",
    "compare": "commands.compare.command",
    "studies": "commands.studies",
    "load_study": "storage.studies",
    "audit": "commands.audit.command",
    "roofline": "commands.roofline.command",
    "advise": "commands.advise.command",
    "report": "reports.report",
    "export": "reports.export",
    "doctor": "commands.doctor",
    "GuidedSampler": "samplers.guided",
    "DESampler": "samplers.de",
    "Backend": "backends.base",
    "Product": "backends.base",
    "Shape": "records.shape",
    "Device": "records.device",
    "Abilities": "records.device",
    "DeviceError": "records.faults",
    "FaultKind": "records.faults",
    "InputError": "records.errors",
    "RunError": "records.errors",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fleetsearch' has no attribute {name!r}")
    return getattr(import_module(f"fleetsearch.{_HOMES[name]}"), name)
