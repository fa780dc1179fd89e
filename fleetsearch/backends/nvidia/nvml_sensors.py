"""One NVIDIA card's sensors, through NVML."""

from collections.abc import Callable
from typing import Any

import pynvml

from fleetsearch.backends.nvidia.nvml import start
from fleetsearch.records.health import RESET_ACTIONS, Health
from fleetsearch.records.reading import Reading

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
RECOVERY_ACTION_FIELD = 230  # older releases of pynvml have no name for it
# For each nvmlValueType_t that is an integer, the member of nvmlValue_t that holds it.
_MEMBERS = {1: "uiVal", 2: "ulVal", 3: "ullVal", 4: "sllVal", 5: "siVal", 6: "usVal"}
MOST_UNLISTED_BYTES = 2**30  # that the driver or a desktop may hold, beside what is reserved
_MAX_EVENTS = 1024  # a failing card can raise Xids faster than they are read


class Sensors:
    """One card's telemetry. It never raises: what NVML cannot tell is None.

    `attached` says that this process holds a CUDA context on the card.
    """

    def __init__(self, uuid: str, *, attached: bool = False) -> None:
        self._attached, self._lost = attached, False
        self._handle = self._events = None
        try:
            start()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        except pynvml.NVMLError as error:
            self._lost = error.value in _LOST
        self.index: int | None = self.ask(pynvml.nvmlDeviceGetIndex)
        self.max_clock_mhz: float | None = self.ask(
            pynvml.nvmlDeviceGetMaxClockInfo, pynvml.NVML_CLOCK_SM
        )
        self._events = self.ask(_watch_xids)
        self._ecc = self._ecc_counts()

    def read(self) -> Reading:
        # The plain power reading is a one-second average on recent cards: too slow for a burst.
        power_mw = self.ask(read_field, pynvml.NVML_FI_DEV_POWER_INSTANT)
        power_mw = power_mw or self.ask(pynvml.nvmlDeviceGetPowerUsage)
        clock_mhz = self.ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        throttle = self.ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        if throttle is None:  # its name before driver 535
            throttle = self.ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        celsius = self.ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        return Reading(
            nvml_clock_mhz=float(clock_mhz) if clock_mhz else None,
            power_w=power_mw / 1000 if power_mw else None,
            temperature_c=None if celsius is None else float(celsius),
            throttle=throttle,
        )

    def health(self) -> Health:
        before, self._ecc = self._ecc, self._ecc_counts()
        corrected, uncorrected = map(increase, before, self._ecc)
        pending, failed = self._remaps()
        needs_reset = self.ask(read_field, RECOVERY_ACTION_FIELD) in RESET_ACTIONS
        return Health(
            ecc_corrected=corrected,
            ecc_uncorrected=uncorrected,
            xids=self._xids(),
            remap_pending=pending,
            remap_failed=failed,
            other_processes=self.other_processes(),
            lost=self._lost or needs_reset,
        )

    def ask(self, query: Callable[..., Any], *args: Any) -> Any:
        """The query's answer for this card's handle and `args`, or None."""
        if self._handle is None:
            return None
        try:
            return query(self._handle, *args)
        except pynvml.NVMLError as error:
            self._lost |= error.value in _LOST
            return None

    def _ecc_counts(self) -> list[int | None]:
        kinds = pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        query = pynvml.nvmlDeviceGetTotalEccErrors
        return [self.ask(query, kind, pynvml.NVML_VOLATILE_ECC) for kind in kinds]

    def _remaps(self) -> tuple[bool | None, bool | None]:
        """Whether a row remap is pending, and whether one failed. Older cards retire pages."""
        if rows := self.ask(pynvml.nvmlDeviceGetRemappedRows):
            return bool(rows[2]), bool(rows[3])
        retiring = self.ask(pynvml.nvmlDeviceGetRetiredPagesPendingStatus)
        return None if retiring is None else bool(retiring), None

    def _xids(self) -> tuple[int, ...] | None:
        if self._events is None:
            return None
        xids = []
        for _ in range(_MAX_EVENTS):
            try:
                xids.append(pynvml.nvmlEventSetWait_v2(self._events, 0).eventData)
            except pynvml.NVMLError as error:
                self._lost |= error.value in _LOST
                if error.value != pynvml.NVML_ERROR_TIMEOUT and not xids:
                    return None
                break
        return tuple(xids)

    def other_processes(self) -> int | None:
        processes = self.ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
        if processes is None:
            return None
        # In a container the ids are the host's, so ours is counted off instead of looked for.
        # A list without even our own process is one that hides processes.
        others = len(processes) - self._attached
        if others == 0 and self._unlisted_bytes(processes) > MOST_UNLISTED_BYTES:
            return 1  # since driver 535.113, NVML lists only those of our own PID namespace
        return None if others < 0 else others

    def _unlisted_bytes(self, processes: list[Any]) -> int:
        """The memory in use that none of these processes holds, or 0 if that is not known."""
        memory = self.ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        held = [process.usedGpuMemory for process in processes]
        return 0 if memory is None or None in held else int(memory.used - sum(held))


def _watch_xids(handle: Any) -> Any:
    events = pynvml.nvmlEventSetCreate()
    pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, events)
    return events


def read_field(handle: Any, field_id: int, scope: int = 0) -> int | None:
    """One integer field. For a field of NVLink's, `scope` is the link."""
    (field,) = pynvml.nvmlDeviceGetFieldValues(handle, [(field_id, scope)])
    if field.nvmlReturn != pynvml.NVML_SUCCESS or field.valueType not in _MEMBERS:
        return None
    return int(getattr(field.value, _MEMBERS[field.valueType]))


def increase(before: int | None, now: int | None) -> int | None:
    if before is None or now is None:
        return None
    return now - before if now >= before else now  # someone cleared the counter
