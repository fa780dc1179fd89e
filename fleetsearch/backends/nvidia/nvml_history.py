"""One NVIDIA card's identity, links and past faults, through NVML."""

import ctypes
from typing import Any

import pynvml

from fleetsearch.backends.base import CardTests
from fleetsearch.backends.nvidia.nvml_sensors import RECOVERY_ACTION_FIELD, Sensors, read_field
from fleetsearch.records.history import History, NvLink, PcieLink

_CORRECTED = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED
_UNCORRECTED = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
# Blackwell has these counters in place of the older ones. Older releases of pynvml lack the names.
_RECEIVE_ERRORS_FIELD, _RECOVERY_EVENTS_FIELD = 208, 215
_LINK_ASLEEP = 2  # to save power, until there is traffic
_REPAIR_STATUS_V1 = 1 << 24 | 12  # the structure's version and size


class NvmlCardTests(CardTests):
    """The card tests that need only NVML."""

    def __init__(self, sensors: Sensors) -> None:
        self.sensors = sensors

    def history(self) -> History:
        return read_history(self.sensors)


def read_history(sensors: Sensors) -> History:
    """The card's History. A MIG slice has that of its whole card."""
    card = whole_card(sensors)
    ask, ecc = card.ask, pynvml.nvmlDeviceGetTotalEccErrors
    pci = ask(pynvml.nvmlDeviceGetPciInfo)
    rows = ask(pynvml.nvmlDeviceGetRemappedRows) or (None,) * 4
    return History(
        serial=ask(pynvml.nvmlDeviceGetSerial) or None,
        pci_address=pci.busId if pci else None,
        vbios=ask(pynvml.nvmlDeviceGetVbiosVersion) or None,
        power_limit_w=_watts(ask(pynvml.nvmlDeviceGetEnforcedPowerLimit)),
        default_power_limit_w=_watts(ask(pynvml.nvmlDeviceGetPowerManagementDefaultLimit)),
        ecc_enabled=_flag(ask(pynvml.nvmlDeviceGetCurrentEccMode)),
        ecc_corrected=ask(ecc, _CORRECTED, pynvml.NVML_VOLATILE_ECC),
        ecc_uncorrected=ask(ecc, _UNCORRECTED, pynvml.NVML_VOLATILE_ECC),
        lifetime_ecc_corrected=ask(ecc, _CORRECTED, pynvml.NVML_AGGREGATE_ECC),
        lifetime_ecc_uncorrected=ask(ecc, _UNCORRECTED, pynvml.NVML_AGGREGATE_ECC),
        rows_remapped_corrected=rows[0],
        rows_remapped_uncorrected=rows[1],
        remap_pending=_flag(rows[2]),
        remap_failed=_flag(rows[3]),
        pages_retired_corrected=ask(read_field, pynvml.NVML_FI_DEV_RETIRED_SBE),
        pages_retired_uncorrected=ask(read_field, pynvml.NVML_FI_DEV_RETIRED_DBE),
        retirement_pending=_flag(ask(pynvml.nvmlDeviceGetRetiredPagesPendingStatus)),
        repair_pending=ask(_repair_pending),
        unrepairable_memory=ask(_unrepairable_memory),
        sram_threshold_exceeded=ask(_sram_threshold_exceeded),
        recovery_action=ask(read_field, RECOVERY_ACTION_FIELD),
        pcie=read_pcie(card),
        pcie_replays=ask(pynvml.nvmlDeviceGetPcieReplayCounter),
        nvlinks=_nvlinks(card),
    )


def whole_card(sensors: Sensors) -> Sensors:
    """The sensors of the card that a MIG slice is part of, or else these same ones."""
    uuid = sensors.ask(_parent_uuid)
    return Sensors(uuid) if uuid else sensors


def read_pcie(card: Sensors) -> PcieLink:
    return PcieLink(
        card.ask(pynvml.nvmlDeviceGetCurrPcieLinkGeneration) or None,
        card.ask(pynvml.nvmlDeviceGetCurrPcieLinkWidth) or None,
        card.ask(pynvml.nvmlDeviceGetMaxPcieLinkGeneration) or None,
        card.ask(pynvml.nvmlDeviceGetMaxPcieLinkWidth) or None,
    )


def _nvlinks(card: Sensors) -> tuple[NvLink, ...] | None:
    mig_mode, _ = card.ask(pynvml.nvmlDeviceGetMigMode) or (None, None)
    if mig_mode == pynvml.NVML_DEVICE_MIG_ENABLE:  # NVML then shows every link as down
        return None
    links = (_nvlink(card, number) for number in range(pynvml.NVML_NVLINK_MAX_LINKS))
    return tuple(filter(None, links)) or None


def _nvlink(card: Sensors, number: int) -> NvLink | None:
    def first_known(*field_ids: int) -> int | None:
        values = (card.ask(read_field, field_id, number) for field_id in field_ids)
        return next((value for value in values if value is not None), None)

    if (active := card.ask(pynvml.nvmlDeviceGetNvLinkState, number)) is None:
        return None
    return NvLink(
        number,
        bool(active) or first_known(pynvml.NVML_FI_DEV_NVLINK_GET_STATE) == _LINK_ASLEEP,
        crc_errors=first_known(pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC, _RECEIVE_ERRORS_FIELD),
        replays=first_known(pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY),
        recoveries=first_known(pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, _RECOVERY_EVENTS_FIELD),
    )


def _parent_uuid(handle: Any) -> Any:
    return pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle))


def _sram_threshold_exceeded(handle: Any) -> bool:
    """Whether the card has had too many SRAM errors. Only root may ask."""
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    pynvml.nvmlDeviceGetSramEccErrorStatus(handle, ctypes.byref(status))
    return bool(status.bThresholdExceeded)


def _repair_pending(handle: Any) -> bool:
    _, channel, tpc = _call("nvmlDeviceGetRepairStatus", handle, _REPAIR_STATUS_V1, 0, 0)
    return bool(channel or tpc)


def _unrepairable_memory(handle: Any) -> bool:
    # In nvml.h the flag is the first word. pynvml reads the second, which is spare room here.
    return bool(_call("nvmlDeviceGetUnrepairableMemoryFlag_v1", handle, 0, 0)[0])


def _call(name: str, handle: Any, *words: int) -> list[int]:
    """Have a function that older releases of pynvml lack fill a structure of unsigned ints."""
    structure = (ctypes.c_uint * len(words))(*words)
    if status := pynvml._nvmlGetFunctionPointer(name)(handle, structure):
        raise pynvml.NVMLError(status)
    return list(structure)


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _watts(milliwatts: int | None) -> float | None:
    return milliwatts / 1000 if milliwatts else None
