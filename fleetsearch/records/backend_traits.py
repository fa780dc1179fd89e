"""What is known of each backend without loading it. Ask a trait, never a backend's name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class BackendTraits:
    """The facts about one backend. The defaults are those of a user's own class."""

    location: str | None = None  # a built-in one's module:Class, within fleetsearch.backends
    runs_on: Literal["nvidia", "torch", "cpu", "anything"] = "anything"
    option: str | None = None  # one that only this backend takes, and that therefore implies it
    needs_option: bool = False
    vendor_rival: str | None = None  # the vendor's library: the referee, and the finalists' rival
    pads_rows: bool = False  # so that misaligned sizes cost it nothing
    fast_kernels: tuple[str, ...] = ()  # how the names of those start that match a vendor's speed
    scalar_kernels: tuple[str, ...] = ()  # and of those that use no tensor cores in any type
    timed_by: str = "Back-to-back products"

    @property
    def built_in(self) -> bool:
        return self.location is not None

    @property
    def needs_nvidia(self) -> bool:
        return self.runs_on == "nvidia"

    @property
    def on_torch(self) -> bool:
        """Whether it takes any accelerator that torch drives, and the CPU where there is none."""
        return self.runs_on == "torch"

    @property
    def on_cpu(self) -> bool:
        return self.runs_on == "cpu"

    @property
    def takes_slots(self) -> bool:
        """Whether the user may say how many devices a host has."""
        return self.runs_on == "anything"


CPU_BACKEND, OWN_BACKEND, VENDOR_BACKEND = "cpu", "numba", "cublas"
_ANY_KERNEL = ("",)
_CUDA_EVENTS = "CUDA events around CUDA graphs"

BUILT_IN = {
    OWN_BACKEND: BackendTraits(
        "nvidia.numba:NumbaBackend",
        "nvidia",
        option="kernel",
        vendor_rival=VENDOR_BACKEND,
        pads_rows=True,
        fast_kernels=("wgmma",),
        scalar_kernels=("fma",),
        timed_by=_CUDA_EVENTS,
    ),
    VENDOR_BACKEND: BackendTraits(
        "nvidia.cublas:CublasBackend", "nvidia", fast_kernels=_ANY_KERNEL, timed_by=_CUDA_EVENTS
    ),
    CPU_BACKEND: BackendTraits("cpu.backend:CpuBackend", "cpu"),
    "torch": BackendTraits("torch.backend:TorchBackend", "torch", fast_kernels=_ANY_KERNEL),
    "command": BackendTraits(
        "external.command:CommandBackend", option="command", needs_option=True
    ),
    "replay": BackendTraits("external.replay:ReplayBackend", option="table", needs_option=True),
}
USERS_CLASS, USERS_FUNCTION = BackendTraits(), BackendTraits(runs_on="torch")


def traits_of(backend: str | None) -> BackendTraits:
    """A backend's traits, as far as its name tells them: a user's function passes for a class."""
    return BUILT_IN.get(backend or "", USERS_CLASS)
