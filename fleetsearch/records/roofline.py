"""What `fleetsearch roofline` stores, as `Study.sections["roofline"]`."""

from dataclasses import dataclass, field

from fleetsearch.records.device import Device
from fleetsearch.records.results import Measurement
from fleetsearch.statistics.intervals import relative_error

LARGEST_SIZES = 3  # of the sweep, whose median is the memory's bandwidth
UNRELIABLE = 0.1  # half a roof's 95% interval, as a share


@dataclass(frozen=True)
class Transfer:
    """One memory-bound operator at one size."""

    operator: str
    bytes_moved: int
    gbs: float
    share_of_roof: float | None = None


@dataclass(frozen=True)
class Explained:
    """One shape, placed under the measured roofs."""

    measurement: Measurement
    intensity: float  # operations a byte
    roof_tflops: float | None
    reason: str


@dataclass
class Roofline:
    """What `roofline` returns for one device model."""

    device: Device
    compute: dict[str, Measurement] = field(default_factory=dict)  # the best found, by type
    memory_gbs: float | None = None
    cache_gbs: float | None = None
    sweep: list[Transfer] = field(default_factory=list)
    operators: list[Transfer] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    study: str = ""  # the name under which it is stored
    label: str = ""  # what was measured
    shapes: list[Explained] = field(default_factory=list)

    @property
    def unreliable(self) -> dict[str, float]:
        """The roofs whose interval is too wide, by type or as "memory", with half its width."""
        errors = {dtype: best.error for dtype, best in self.compute.items()}
        if self.memory_gbs and self.device.cache_bytes:
            errors["memory"] = relative_error([each.gbs for each in self.sweep[-LARGEST_SIZES:]])
        return {roof: error for roof, error in errors.items() if error and error > UNRELIABLE}

    @property
    def ridges(self) -> dict[str, float]:
        """By type, the operations a byte at which the two roofs meet."""
        gbs = self.memory_gbs
        return {dtype: best.tflops * 1e3 / gbs for dtype, best in self.compute.items() if gbs}
