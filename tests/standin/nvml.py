"""NVML, as nvml.h declares it. A device handle is its card's place in CUDA's order, plus one."""

import ctypes

from tests.standin.context import sensed
from tests.standin.exports import Status, i32, put, put_text, require, u32, u64
from tests.standin.machine import Card, current

UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, TOO_SMALL, TIMEOUT = 1, 2, 3, 6, 7, 10
XID_EVENT, CLOCK_SM, POWER_INSTANT, RECOVERY_ACTION = 8, 1, 186, 230
HELD_BYTES = 3 * 2**29  # by each listed process
FIELD_BYTES, PROCESS_BYTES = 40, 24
POWER_MW, AVERAGE_POWER_MW, TEMPERATURE_C = 650_000, 400_000, 55
UNSIGNED, UNSIGNED_64, VERSION_MISMATCH, RETIRED_FIELDS = 1, 3, 25, (29, 30)
LINK_STATE, LINK_ACTIVE = 165, 1
# A link's counters by field, before Blackwell and from it on.
LINK_FIELDS = {161: "replays", 162: "recoveries", 163: "crc_errors"}
NEWER_LINK_FIELDS = {208: "crc_errors", 215: "recoveries"}
# What a card says unless `Card.nvml` overrides it. The serial and PCI address follow its place.
FACTS = {
    "vbios": "96.00.74.00.01",
    "power_limit_w": 700,
    "default_power_limit_w": 700,
    "ecc_enabled": True,
    "lifetime_ecc": [0, 0],  # beyond `Card.ecc`
    "retired_pages": [0, 0],
    "repair_pending": [0, 0],  # a channel, a TPC
    "unrepairable_memory": False,
    "sram_threshold_exceeded": False,
    "display_active": False,
    "pcie": [5, 16],  # generation and width, while copies are in flight
    "max_pcie": [5, 16],
    "pcie_replays": 0,
    "nvlinks": [],  # for each, a dict of any of "state" and the counters
    "parent": None,  # a MIG slice's card, by its place
}

copying = lambda: False  # noqa: E731 - the stand-in driver puts its own here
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


def _fact(handle: int, name: str):
    return _card(handle).nvml.get(name, FACTS[name])


def _sensed(handle: int, name: str, usual: float):
    """The stale reading of a card that has a power limiter."""
    return getattr(sensed(_card(handle)), name, usual)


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
    clock_mhz = round(_sensed(handle, "clock_mhz", _card(handle).clock_mhz))
    put(mhz, clock_mhz if kind == CLOCK_SM else 1)


def nvmlDeviceGetMaxClockInfo(_handle: u64, kind: i32, mhz: u64):
    put(mhz, 1980 if kind == CLOCK_SM else 1)


def nvmlDeviceGetPowerUsage(_handle: u64, milliwatts: u64):
    put(milliwatts, AVERAGE_POWER_MW)


def nvmlDeviceGetTemperature(handle: u64, sensor: i32, celsius: u64):
    require(sensor == 0, INVALID_ARGUMENT)
    put(celsius, round(_sensed(handle, "celsius", TEMPERATURE_C)))


def nvmlDeviceGetCurrentClocksEventReasons(handle: u64, reasons: u64):
    put(reasons, _card(handle).throttle | _sensed(handle, "throttle", 0), u64)


def nvmlDeviceGetCurrentClocksThrottleReasons(handle: u64, reasons: u64):
    put(reasons, _card(handle).throttle | _sensed(handle, "throttle", 0), u64)


def nvmlDeviceGetFieldValues(handle: u64, count: i32, fields: u64):
    for field in range(fields, fields + count * FIELD_BYTES, FIELD_BYTES):
        number, scope = (u32 * 2).from_address(field)
        known = _fields(handle, scope)
        status = _card(handle).nvml_errors.get(f"field {number}", 0)
        wide = number in LINK_FIELDS | NEWER_LINK_FIELDS
        put(field + 24, UNSIGNED_64 if wide else UNSIGNED)
        put(field + 28, status if number in known else NOT_SUPPORTED)
        put(field + 32, 2**64 - 1, u64)  # what a value does not fill means nothing
        put(field + 32, 1 if status else known.get(number, 1), u64 if wide else u32)


def _fields(handle: int, scope: int) -> dict[int, int]:
    card, links = _card(handle), _fact(handle, "nvlinks")
    power_mw = round(1000 * _sensed(handle, "power_w", POWER_MW / 1000))
    known = {POWER_INSTANT: power_mw, RECOVERY_ACTION: card.recovery_action}
    if card.capability[0] < 8:
        known |= zip(RETIRED_FIELDS, _fact(handle, "retired_pages"), strict=True)
    if scope < len(links):
        counters = NEWER_LINK_FIELDS if card.capability[0] >= 10 else LINK_FIELDS
        known |= {number: links[scope].get(name, 0) for number, name in counters.items()}
        known[LINK_STATE] = links[scope].get("state", LINK_ACTIVE)
    return known


def nvmlDeviceGetTotalEccErrors(handle: u64, kind: i32, counter: i32, count: u64):
    require(_fact(handle, "ecc_enabled"), NOT_SUPPORTED)
    earlier = _fact(handle, "lifetime_ecc")[kind] if counter else 0
    put(count, earlier + _card(handle).ecc[kind], u64)


def nvmlDeviceGetEccMode(handle: u64, now: u64, pending: u64):
    put(now, _fact(handle, "ecc_enabled"))
    put(pending, _fact(handle, "ecc_enabled"))


def nvmlDeviceGetSerial(handle: u64, text: u64, room: u32):
    put_text(text, room, _card(handle).nvml.get("serial", f"16500000000{handle:02}"))


def nvmlDeviceGetVbiosVersion(handle: u64, text: u64, room: u32):
    put_text(text, room, _fact(handle, "vbios"))


def nvmlDeviceGetPciInfo_v3(handle: u64, info: u64):
    address = _card(handle).nvml.get("pci_address", f"00000000:{0x17 + handle:02X}:00.0")
    put_text(info + 36, 32, address)


def nvmlDeviceGetEnforcedPowerLimit(handle: u64, milliwatts: u64):
    put(milliwatts, 1000 * _fact(handle, "power_limit_w"))


def nvmlDeviceGetPowerManagementDefaultLimit(handle: u64, milliwatts: u64):
    put(milliwatts, 1000 * _fact(handle, "default_power_limit_w"))


def nvmlDeviceGetRepairStatus(handle: u64, status: u64):
    require(u32.from_address(status).value == 1 << 24 | 12, VERSION_MISMATCH)
    (u32 * 2).from_address(status + 4)[:] = _fact(handle, "repair_pending")


def nvmlDeviceGetUnrepairableMemoryFlag_v1(handle: u64, status: u64):
    put(status, _fact(handle, "unrepairable_memory"))


def nvmlDeviceGetSramEccErrorStatus(handle: u64, status: u64):
    require(u32.from_address(status).value == 1 << 24 | 104, VERSION_MISMATCH)
    put(status + 96, _fact(handle, "sram_threshold_exceeded"))


def nvmlDeviceGetDisplayActive(handle: u64, active: u64):
    put(active, _fact(handle, "display_active"))


def nvmlDeviceGetCurrPcieLinkGeneration(handle: u64, generation: u64):
    put(generation, _fact(handle, "pcie")[0] if copying() else 1)


def nvmlDeviceGetCurrPcieLinkWidth(handle: u64, width: u64):
    put(width, _fact(handle, "pcie")[1])


def nvmlDeviceGetMaxPcieLinkGeneration(handle: u64, generation: u64):
    put(generation, _fact(handle, "max_pcie")[0])


def nvmlDeviceGetMaxPcieLinkWidth(handle: u64, width: u64):
    put(width, _fact(handle, "max_pcie")[1])


def nvmlDeviceGetPcieReplayCounter(handle: u64, count: u64):
    put(count, _fact(handle, "pcie_replays"))


def nvmlDeviceGetNvLinkState(handle: u64, link: u32, active: u64):
    require(link < len(_fact(handle, "nvlinks")), NOT_SUPPORTED)
    put(active, _fields(handle, link)[LINK_STATE] == LINK_ACTIVE)


def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle: u64, parent: u64):
    require(_fact(handle, "parent") is not None, INVALID_ARGUMENT)
    put(parent, _fact(handle, "parent") + 1, u64)


def nvmlDeviceGetRemappedRows(handle: u64, corrected: u64, wrong: u64, pending: u64, failed: u64):
    require(_card(handle).capability[0] >= 8, NOT_SUPPORTED)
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
        put(processes + place * PROCESS_BYTES + 8, HELD_BYTES, u64)


def nvmlDeviceGetMemoryInfo_v2(handle: u64, memory: u64):
    card = _card(handle)
    used = len(card.processes) * HELD_BYTES + card.unlisted_bytes
    for place, value in enumerate((card.memory_bytes, 0, max(0, card.memory_bytes - used), used)):
        put(memory + 8 + 8 * place, value, u64)  # after its version: total, reserved, free, used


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
