"""What to multiply with: everything that a worker needs to open a backend."""

from dataclasses import dataclass, field

from fleetsearch.records.shape import Layout


@dataclass(frozen=True)
class Setup:
    """The backend, the type and the backend's own options."""

    backend: str
    dtype: str | None = None  # None lets the backend choose for its device
    kernel: str | None = None  # numba: force a family, "wgmma", "mma" or "fma"
    command: str | None = None
    table: str | None = None  # replay: the file's name
    table_rows: bytes = field(default=b"", repr=False)  # replay: float64 m, n, k, seconds
    table_layout: Layout = "nt"  # replay: the one in which those times were taken
    no_gpu_seen: bool = False  # cpu: chosen for that reason, not by the user
    # With no backend named: each NVIDIA model gets the one that reaches its peak.
    by_default: bool = False
    # The backend and the type of each NVIDIA model whose study is being continued.
    continued: dict[str, tuple[str, str]] = field(default_factory=dict, hash=False)
    falls_back: bool = False  # cuBLASLt may take the place of our kernels, if they all fail
    # A class or function that was passed as `backend=`, packed for the workers, by its name.
    code: dict[str, bytes] = field(default_factory=dict, repr=False, hash=False)
