"""Faults that would pass for a card's, and are the host's or a Python program's."""

import errno
import os
import re
import traceback
from dataclasses import replace
from pathlib import Path

from fleetsearch.records.faults import Fault, FaultKind

KEPT_MESSAGE_CHARS, KEPT_TRACEBACK_CHARS = 300, 4000
_HOST_SIGNS = {
    FaultKind.DISK_FULL: (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT)),
    FaultKind.HOST_MEMORY: (os.strerror(errno.ENOMEM), "MemoryError", "std::bad_alloc"),
}
# The libraries that drive devices raise RuntimeError or a class of their own, and name themselves.
_DEVICE_LIBRARY = re.compile(
    r"cuda|cublas|cudnn|cupy|nccl|\bhip|rocblas|hsa_|\bxpu|sycl|_result_error|accelerator|xla",
    re.IGNORECASE,
)


def blaming_host(fault: Fault) -> Fault:
    """The fault under its true kind, if its words are the system's for a lack of room."""
    if fault.kind in (FaultKind.POISONED, FaultKind.SETUP, FaultKind.PYTHON_ERROR):
        for kind, signs in _HOST_SIGNS.items():
            if any(re.search(rf"\b{sign}", fault.message) for sign in signs):
                return replace(fault, kind=kind)
    return fault


def is_from_device(error: Exception) -> bool:
    """Whether an exception that no backend recognised may be a device's error all the same."""
    kind = type(error)
    if kind.__module__ == "builtins" and kind is not RuntimeError:
        return False
    return bool(_DEVICE_LIBRARY.search(f"{kind.__module__}.{kind.__name__}: {error}"))


def python_error(error: Exception) -> Fault:
    """The fault for an exception in a backend's own Python code."""
    message = f"{type(error).__name__}: {error}".strip().splitlines()[0][:KEPT_MESSAGE_CHARS]
    origin = ""
    for frame in traceback.extract_tb(error.__traceback__)[-1:]:
        origin = f"{Path(frame.filename).name}:{frame.lineno}, in {frame.name}"
        message += f" ({origin})"
    lines = "".join(traceback.format_exception(error))[-KEPT_TRACEBACK_CHARS:]
    return Fault(FaultKind.PYTHON_ERROR, message, traceback=lines, origin=origin)
