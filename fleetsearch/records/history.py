"""Which card this is, and what it remembers of its past. None always means unknown."""

from dataclasses import dataclass

# For each PCIe generation, one lane's GB/s in one direction, after line coding.
_LANE_GBS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


@dataclass(frozen=True)
class PcieLink:
    """A PCIe link's state. An idle card lowers its generation, so only a busy one is judged."""

    generation: int | None = None
    width: int | None = None
    max_generation: int | None = None  # that both the card and its slot have
    max_width: int | None = None

    @property
    def gbs(self) -> float | None:
        """What the link carries in one direction, packet headers included."""
        lane_gbs = _LANE_GBS.get(self.generation or 0)
        return lane_gbs * self.width if lane_gbs and self.width else None


@dataclass(frozen=True)
class NvLink:
    """One link. Errors count from when the driver loaded."""

    number: int
    active: bool
    crc_errors: int | None = None  # damaged packets, which the link sends again
    replays: int | None = None
    recoveries: int | None = None  # the link went down and was trained again


@dataclass(frozen=True)
class History:
    """A card's identity and settings, and the counters of its past faults."""

    serial: str | None = None
    pci_address: str | None = None
    vbios: str | None = None
    power_limit_w: float | None = None  # the one enforced
    default_power_limit_w: float | None = None
    ecc_enabled: bool | None = None
    ecc_corrected: int | None = None  # volatile: since the driver loaded
    ecc_uncorrected: int | None = None
    lifetime_ecc_corrected: int | None = None  # aggregate
    lifetime_ecc_uncorrected: int | None = None
    rows_remapped_corrected: int | None = None  # for correctable errors; Ampere and later
    rows_remapped_uncorrected: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    pages_retired_corrected: int | None = None  # before Ampere
    pages_retired_uncorrected: int | None = None
    retirement_pending: bool | None = None
    repair_pending: bool | None = None  # a spare memory channel or TPC waits for a reset
    unrepairable_memory: bool | None = None
    sram_threshold_exceeded: bool | None = None
    recovery_action: int | None = None  # 0 is none; see health.RECOVERY_ACTIONS
    pcie: PcieLink = PcieLink()
    pcie_replays: int | None = None  # since the driver loaded
    nvlinks: tuple[NvLink, ...] | None = None  # None also if it has none, or is in MIG mode
