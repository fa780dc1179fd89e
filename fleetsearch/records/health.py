"""What a card's slow sensors say. None always means unknown."""

from dataclasses import dataclass

# The Xid events of a failed card; the others only warn. DCGM's health watch fails the first set,
# and NVIDIA's Xid catalogue answers the second with a reset of the card or a restart of the host.
HARDWARE_XIDS = frozenset(
    {48, 64, 74, 79, 95, 119, 120, 140} | {46, 62, 109, 110, 136, 143, 151, 155, 156, 158}
)
# What the driver may ask for, by nvmlDeviceGpuRecoveryAction_t.
RECOVERY_ACTIONS = {
    1: "reset the card",
    2: "reboot the host",
    3: "stop its peer-to-peer traffic",
    4: "drain and reset the card",
    5: "recover its IMEX domain",
    6: "reset its PCIe bus",
    7: "reboot the system",
}
RESET_ACTIONS = frozenset({1, 2, 4, 6, 7})


@dataclass(frozen=True)
class Health:
    """The slow sensors. Counts and events are those since the previous look."""

    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    xids: tuple[int, ...] | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    other_processes: int | None = None
    lost: bool = False  # off the bus, or waiting for a reset

    @property
    def broken(self) -> bool:
        bad_xid = HARDWARE_XIDS.intersection(self.xids or ())
        return bool(self.lost or self.ecc_uncorrected or self.remap_failed or bad_xid)
