"""NVML, as nvml.h declares it. A device handle is its card's place in CUDA's order, plus one."""

import ctypes

from tests.standin.exports import Status, i32, put, put_text, require, u32, u64
from tests.standin.machine import Card, current

UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, TOO_SMALL, TIMEOUT = 1, 2, 3, 6, 7, 10
XID_EVENT, CLOCK_SM, POWER_INSTANT, RECOVERY_ACTION = 8, 1, 186, 230
FIELD_BYTES, PROCESS_BYTES = 40, 24
POWER_MW, AVERAGE_POWER_MW, TEMPERATURE_C = 650_000, 400_000, 55

_started = False
_event_sets: list[list[Card]] = []


def before(name: str, *args: int) -> None:
    require(_started or name.startswith("nvmlInit"), UNINITIALIZED)
    if name.startswith("nvmlDevice") and "GetHandle" not in name and "GetCount" not in name:
        _fail_if_asked(_card(args[0]), name)


def _fail_if_asked(card: Card, name: str) -> None:
    if code := card.nvml_errors.get(name, card.nvml_errors.get("*")):
        raise Status(code)


def _card(handle: int) -> Card:
    require(1 <= handle <= len(current().cards), INVALID_ARGUMENT)
    return current().cards[handle - 1]


def _handles() -> list[int]:
    """Of the whole cards, in NVML's order."""
    handles = [i + 1 for i, card in enumerate(current().cards) if card.uuid.startswith("GPU-")]
    return handles[::-1] if current().nvml_reversed else handles


def nvmlInit_v2():
    global _started
    _started = not current().nvml_init_error
    return current().nvml_init_error


def nvmlInitWithFlags(_flags: u32):
    return nvmlInit_v2()


def nvmlShutdown():
    pass


def nvmlSystemGetDriverVersion(text: u64, room: u32):
    put_text(text, room, current().driver)


def nvmlSystemGetCudaDriverVersion(version: u64):
    put(version, current().cuda)


def nvmlDeviceGetCount_v2(count: u64):
    put(count, len(_handles()))


def nvmlDeviceGetHandleByIndex_v2(index: u32, handle: u64):
    require(index < len(_handles()), INVALID_ARGUMENT)
    _fail_if_asked(_card(_handles()[index]), "nvmlDeviceGetHandleByIndex_v2")
    put(handle, _handles()[index], u64)


def nvmlDeviceGetHandleByUUID(uuid: u64, handle: u64):
    uuids, wanted = [card.uuid for card in current().cards], ctypes.string_at(uuid).decode()
    require(wanted in uuids, NOT_FOUND)
    put(handle, uuids.index(wanted) + 1, u64)


def nvmlDeviceGetIndex(handle: u64, index: u64):
    require(handle in _handles(), INVALID_ARGUMENT)
    put(index, _handles().index(handle))


def nvmlDeviceGetUUID(handle: u64, text: u64, room: u32):
    put_text(text, room, _card(handle).uuid)


def nvmlDeviceGetName(handle: u64, text: u64, room: u32):
    put_text(text, room, _card(handle).name)


def nvmlDeviceGetCudaComputeCapability(handle: u64, major: u64, minor: u64):
    put(major, _card(handle).capability[0])
    put(minor, _card(handle).capability[1])


def nvmlDeviceGetMigMode(handle: u64, now: u64, pending: u64):
    put(now, _card(handle).mig_mode)
    put(pending, _card(handle).mig_mode)


def nvmlDeviceGetClockInfo(handle: u64, kind: i32, mhz: u64):
    put(mhz, _card(handle).clock_mhz if kind == CLOCK_SM else 1)


def nvmlDeviceGetMaxClockInfo(_handle: u64, kind: i32, mhz: u64):
    put(mhz, 1980 if kind == CLOCK_SM else 1)


def nvmlDeviceGetPowerUsage(_handle: u64, milliwatts: u64):
    put(milliwatts, AVERAGE_POWER_MW)


def nvmlDeviceGetTemperature(_handle: u64, sensor: i32, celsius: u64):
    require(sensor == 0, INVALID_ARGUMENT)
    put(celsius, TEMPERATURE_C)


def nvmlDeviceGetCurrentClocksEventReasons(handle: u64, reasons: u64):
    put(reasons, _card(handle).throttle, u64)


def nvmlDeviceGetCurrentClocksThrottleReasons(handle: u64, reasons: u64):
    put(reasons, _card(handle).throttle, u64)


def nvmlDeviceGetFieldValues(handle: u64, count: i32, fields: u64):
    known = {POWER_INSTANT: POWER_MW, RECOVERY_ACTION: _card(handle).recovery_action}
    for field in range(fields, fields + count * FIELD_BYTES, FIELD_BYTES):
        number = u32.from_address(field).value
        status = _card(handle).nvml_errors.get(f"field {number}", 0)
        put(field + 24, 1)  # its type: unsigned int
        put(field + 28, status if number in known else NOT_SUPPORTED)
        put(field + 32, 1 if status else known.get(number, 1))


def nvmlDeviceGetTotalEccErrors(handle: u64, kind: i32, counter: i32, count: u64):
    require(counter == 0, NOT_SUPPORTED)
    put(count, _card(handle).ecc[kind], u64)


def nvmlDeviceGetRemappedRows(handle: u64, corrected: u64, wrong: u64, pending: u64, failed: u64):
    outputs = corrected, wrong, pending, failed
    for address, value in zip(outputs, _card(handle).remapped, strict=True):
        put(address, value)


def nvmlDeviceGetRetiredPagesPendingStatus(handle: u64, pending: u64):
    require(_card(handle).capability[0] < 8, NOT_SUPPORTED)
    put(pending, _card(handle).remapped[2])


def nvmlDeviceGetComputeRunningProcesses_v3(handle: u64, count: u64, processes: u64):
    room, pids = u32.from_address(count).value, _card(handle).processes
    put(count, len(pids))
    require(len(pids) <= room, TOO_SMALL)
    for place, pid in enumerate(pids):
        put(processes + place * PROCESS_BYTES, pid)


def nvmlEventSetCreate(event_set: u64):
    _event_sets.append([])
    put(event_set, len(_event_sets), u64)


def nvmlDeviceRegisterEvents(handle: u64, kinds: u64, event_set: u64):
    if kinds & XID_EVENT:
        _event_sets[event_set - 1].append(_card(handle))


def nvmlEventSetWait_v2(event_set: u64, event: u64, _timeout_ms: u32):
    card = next((card for card in _event_sets[event_set - 1] if card.xids), None)
    require(card, TIMEOUT)
    put(event + 8, XID_EVENT, u64)
    put(event + 16, card.xids.pop(0), u64)
