"""Which devices to use and what to multiply with: the options that every command shares."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fleetsearch.records.backend_traits import BUILT_IN, BackendTraits, traits_of
from fleetsearch.records.checks import check_choice, check_positive
from fleetsearch.records.dtype_names import dtype_name
from fleetsearch.records.errors import InputError
from fleetsearch.records.time_sources import TimeSource, time_source

# Named here as well as where they are defined, so that a usage error costs no heavy import.
DTYPES = ("bf16", "fp16", "fp8", "int8", "tf32", "fp32", "fp64")
KERNELS = ("wgmma", "mma", "fma")
MAX_SLOTS = 512
# The options that only one backend takes, by that backend. Those that it needs come first.
_OWN_OPTIONS = {name: each.option for name, each in reversed(BUILT_IN.items()) if each.option}


def check_backend(name: str | None) -> None:
    if not re.fullmatch(r"[\w.]+:\w+", str(name)):
        check_choice("backend", name, (*BUILT_IN, "module:Class"))


@dataclass(frozen=True)
class FleetOptions:
    """The options that every measuring command takes. Making one checks them."""

    backend: str | None = None
    dtype: str | None = None
    kernel: str | None = None
    command: str | None = None
    table: str | Path | None = None
    address: str | None = None
    local: bool = False
    devices: str | int | Sequence[str | int] | None = None
    slots: int | None = None
    trial_timeout: float | None = None
    reset_command: str | None = None
    wait: float = 120.0  # seconds, for a cluster's hosts to join and its GPUs to be free
    code: Mapping[str, bytes] = field(default_factory=dict, repr=False, hash=False)  # as in Setup

    def __post_init__(self) -> None:
        if callable(code := self.backend):  # a class or a function, known from here on by name
            from fleetsearch.backends.notebook_code import name_of, pack

            object.__setattr__(self, "backend", name_of(code))
            object.__setattr__(self, "code", {self.backend: pack(code)})
        if self.dtype is not None:
            object.__setattr__(self, "dtype", dtype_name(self.dtype))
        check_backend(self.backend)
        check_choice("kernel", self.kernel, KERNELS)
        check_positive(slots=self.slots, trial_timeout=self.trial_timeout, wait=self.wait)
        if self.local and self.address:
            raise InputError("give --local or --address, not both")
        if (self.slots or 0) > MAX_SLOTS:
            raise InputError(f"--slots may be at most {MAX_SLOTS}")
        for backend, option in _OWN_OPTIONS.items():
            given = getattr(self, option) is not None
            if given and self.named_backend != backend:
                raise InputError(f"--{option} is for the {backend} backend only")
            if not given and self.backend == backend and self.traits.needs_option:
                raise InputError(f"the {backend} backend needs --{option}")
        if self.slots and not (self.named_backend and self.traits.takes_slots):
            raise InputError("--slots is for the command, replay and module:Class backends")
        _check_words("command", self.command)
        _check_words("reset-command", self.reset_command)
        if self.wanted_devices is not None and not all(self.wanted_devices or [""]):
            raise InputError("--devices is a comma list of indices or UUIDs")

    @property
    def named_backend(self) -> str | None:
        """The backend that was asked for, or that another option implies."""
        implied = (name for name, own in _OWN_OPTIONS.items() if getattr(self, own) is not None)
        return self.backend or next(implied, None)

    @property
    def traits(self) -> BackendTraits:
        """The traits of the named backend."""
        return traits_of(self.named_backend)

    @property
    def source(self) -> TimeSource:
        """Where the times will come from. A program's or a table's kind is its backend's name."""
        return time_source(self.named_backend or "")

    @property
    def wanted_devices(self) -> list[str] | None:
        if self.devices is None:
            return None
        several = not isinstance(self.devices, str | int)
        items = self.devices if several else str(self.devices).split(",")
        return list(dict.fromkeys(str(item).strip() for item in items))  # type: ignore[union-attr]


def names_device(item: str, index: int, uuid: str) -> bool:
    """Whether an item of --devices is this index, this UUID or, as in CUDA, a GPU UUID's start."""
    if item.isdecimal():
        return int(item) == index
    item, uuid = item.lower(), uuid.lower()
    return item == uuid or (item.startswith(("gpu-", "mig-")) and uuid.startswith(item))


def _check_words(option: str, template: str | None) -> None:
    try:
        if template is not None and not shlex.split(template):
            raise ValueError("it is empty")
    except ValueError as error:
        raise InputError(f"--{option}: {error}") from error
