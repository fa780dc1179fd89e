"""What a provider asks about a card that is handed back."""

from fleetsearch.records.audit import CardAudit
from fleetsearch.records.health import RECOVERY_ACTIONS
from fleetsearch.records.history import History
from fleetsearch.records.text import known

_COUNTERS = {
    "ECC errors since the driver loaded": ("ecc_corrected", "ecc_uncorrected"),
    "ECC errors ever": ("lifetime_ecc_corrected", "lifetime_ecc_uncorrected"),
    "Rows remapped": ("rows_remapped_corrected", "rows_remapped_uncorrected"),
    "Pages retired": ("pages_retired_corrected", "pages_retired_uncorrected"),
}
_ALARMS = {
    "remap_pending": "a row remap is pending",
    "remap_failed": "a row remap failed",
    "retirement_pending": "a page retirement is pending",
    "repair_pending": "a repair is pending",
    "unrepairable_memory": "its memory cannot be repaired",
    "sram_threshold_exceeded": "its SRAM errors are past the threshold",
}


def card_facts(card: CardAudit) -> dict[str, str]:
    device, history = card.device, card.history_after or card.history
    facts = {"Model": device.model, "UUID": device.uuid}
    if "driver" in device.versions:
        facts["Driver"] = device.versions["driver"]
    if history:
        facts |= _identity(card.history or history) | _counters(history)
    if card.health.xids:
        facts["Xid events in the audit"] = ", ".join(map(str, card.health.xids))
    return facts | _tests(card)


def _identity(history: History) -> dict[str, str]:
    limits = history.power_limit_w, history.default_power_limit_w
    return {
        "Serial number": history.serial or "unknown",
        "PCI address": history.pci_address or "unknown",
        "VBIOS": history.vbios or "unknown",
        "Power limit": "{}; default {}".format(*(known(each, ".0f", " W") for each in limits)),
    }


def _counters(history: History) -> dict[str, str]:
    facts = {}
    for name, fields in _COUNTERS.items():
        counts = [getattr(history, field) for field in fields]
        if counts != [None, None]:
            facts[name] = "{} correctable, {} uncorrectable".format(
                *(known(n, ",") for n in counts)
            )
    if history.pcie_replays is not None:
        facts["PCIe replays"] = f"{history.pcie_replays:,}"
    if links := history.nvlinks:
        active = [link for link in links if link.active]
        errors = sum((link.crc_errors or 0) + (link.recoveries or 0) for link in links)
        facts["NVLink"] = f"{len(active)} of {len(links)} up; {errors:,} CRC errors and recoveries"
    alarms = [text for field, text in _ALARMS.items() if getattr(history, field)]
    if action := history.recovery_action:
        alarms.append(f"the driver asks to {RECOVERY_ACTIONS.get(action, f'take action {action}')}")
    return facts | ({"State": "; ".join(alarms)} if alarms else {})


def _tests(card: CardAudit) -> dict[str, str]:
    facts = {}
    if memory := card.memory_test:
        tested = f"{memory.tested_bytes / 2**30:.1f} of {memory.total_bytes / 2**30:.1f} GiB"
        facts["Memory test"] = f"{memory.bad_reads:,} bad reads in {tested}"
    if sms := card.sm_test:
        covered = f"{len(sms.covered)} of {sms.sm_count} SMs"
        facts["SM test"] = f"{sms.wrong_tiles:,} wrong tiles of {sms.tiles:,}, on {covered}"
    if link := card.link_test:
        facts["Host link"] = f"{link.to_device_gbs:.1f} GB/s in, {link.to_host_gbs:.1f} out"
        if pcie := link.pcie:
            facts["Host link"] += f"; PCIe {known(pcie.generation, 'd')} x{known(pcie.width, 'd')}"
    return facts
