"""What is known about one device. None always means unknown."""

from dataclasses import dataclass, field
from typing import Literal

from fleetsearch.model.waves import Tile
from fleetsearch.records.shape import Layout
from fleetsearch.records.time_sources import TimeSource, time_source


@dataclass(frozen=True)
class Abilities:
    """Which products a backend can run on a device."""

    dtypes: tuple[str, ...] = ()  # those that it heeds when asked, if more than the device's own
    layouts: tuple[Layout, ...] = ("nt", "nn", "tn")
    batches: bool = False  # equal products in one launch
    groups: bool = False  # products with an M each, in one launch
    any_shape: bool = True  # False: it may be meant for the user's own sizes only

    @property
    def usual_layout(self) -> Layout:
        """The layout for products that the user did not name."""
        return "nt" if "nt" in self.layouts else self.layouts[0]


@dataclass(frozen=True)
class Device:
    """One device, as one backend sees it when multiplying `dtype`."""

    uuid: str
    model: str
    dtype: str
    kind: Literal["gpu", "cpu", "command", "replay", "other"] = "other"
    host: str = ""
    index: int = 0  # on an NVIDIA GPU, as nvidia-smi numbers it
    sm_count: int | None = None
    capability: tuple[int, int] | None = None
    memory_bytes: int | None = None  # what one product's matrices may take
    cache_bytes: int | None = None  # the last-level cache
    max_clock_mhz: float | None = None
    alignment: tuple[int, int, int] = (1, 1, 1)  # the backend needs M, N, K to be multiples
    tiles: tuple[Tile, ...] = ()  # empty unless the backend knows its own
    versions: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # shown to the user once
    can: Abilities = Abilities()
    backend: str = ""  # through which it is seen. The worker fills this in, like the host

    @property
    def name(self) -> str:
        return f"{self.host}:{self.index}"

    @property
    def source(self) -> TimeSource:
        return time_source(self.kind)

    def __str__(self) -> str:
        return f"{self.name} ({self.uuid})"
