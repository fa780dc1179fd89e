"""Health: what the sensors said during the audit, and what the card remembers from before.

The rules on counters are those of DCGM's health watch and software check, where it has one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_high

from fleetsearch.commands.audit.verdicts.evidence import Reason
from fleetsearch.records.audit import CardAudit, Grade, Throttling
from fleetsearch.records.health import RECOVERY_ACTIONS, RESET_ACTIONS
from fleetsearch.records.history import History
from fleetsearch.records.reading import Throttle, abnormal_throttles

MANY_CORRECTED = 1_000_000
MANY_RETIRED_PAGES, MANY_REMAPPED_ROWS = 63, 512
# A change of clock can show as a hardware slowdown, and NVML repeats a sample for 100 ms.
STRAY_WINDOWS, STRAY_SHARE = 5, 0.001
LASTING_S, LASTING_SHARE = 1.0, 0.05


def health(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    """Findings on the sensors of like cards. Signs of a broken card are judged as faults."""
    usual_sms = median_high(card.device.sm_count or 0 for card in cards)
    versions = Counter(tuple(card.device.versions.items()) for card in cards)
    usual = dict(versions.most_common(1)[0][0])
    for card in cards:
        if odd := [f"{n} {v}" for n, v in card.device.versions.items() if usual.get(n, v) != v]:
            text = f"unlike most like cards, it runs {', '.join(odd)}"
            yield Reason(card, "versions_differ", "pass", text)
        if (sms := card.device.sm_count) and sms < usual_sms:
            text = f"it has {sms} SMs, where like cards have {usual_sms}"
            yield Reason(card, "sms_missing", "warn", text)
        yield from _counters(card)
        yield from throttling(card)
        if card.windows:
            yield from _blind_spots(card)


def _counters(card: CardAudit) -> Iterator[Reason]:
    seen, past = card.health, card.history_after or card.history or History()
    corrected = max(each.ecc_corrected or 0 for each in (past, card.history or past))
    uncorrected = max(each.ecc_uncorrected or 0 for each in (past, card.history or past))
    retired = (past.pages_retired_corrected or 0) + (past.pages_retired_uncorrected or 0)
    rows, action = past.rows_remapped_uncorrected or 0, past.recovery_action or 0
    # Where pages are retired in place of rows, the same flag of Health says that one waits.
    remap_pending = past.remap_pending or (seen.remap_pending and not past.retirement_pending)
    since = "since the driver loaded"
    rules: tuple[tuple[object, str, Grade, str], ...] = (
        (uncorrected, "ecc_uncorrected", "fail", f"{uncorrected} uncorrectable ECC errors {since}"),
        (past.remap_failed, "remap_failed", "fail", "a row remap failed"),
        (remap_pending, "remap_pending", "fail", "a row remap is pending: reset the card"),
        (past.unrepairable_memory, "memory_unrepairable", "fail", "its memory is beyond repair"),
        (retired >= MANY_RETIRED_PAGES, "memory_worn", "fail", f"{retired} pages are retired"),
        (
            action,
            "recovery_action",
            "fail" if action in RESET_ACTIONS else "warn",
            f"the driver asks to {RECOVERY_ACTIONS.get(action, 'recover it')} (action {action})",
        ),
        (
            corrected >= MANY_CORRECTED,
            "ecc_corrected",
            "warn",
            f"{corrected} corrected ECC errors {since}",
        ),
        (
            seen.ecc_corrected,
            "ecc_corrected",
            "warn",
            f"{seen.ecc_corrected} corrected ECC errors during the audit",
        ),
        (seen.xids, "xid", "warn", f"Xid {', '.join(map(str, seen.xids or ()))} during the audit"),
        (rows >= MANY_REMAPPED_ROWS, "memory_worn", "warn", f"{rows} rows are remapped"),
        (past.sram_threshold_exceeded, "sram_errors", "warn", "its SRAM has had too many errors"),
        (
            past.retirement_pending or past.repair_pending,
            "repair_pending",
            "warn",
            "a page retirement or repair is pending: reset the card",
        ),
    )
    return (Reason(card, code, grade, text) for applies, code, grade, text in rules if applies)


def _blind_spots(card: CardAudit) -> Iterator[Reason]:
    if card.health.other_processes:
        yield Reason(card, "card_shared", "pass", "another process was using the card")
    sensors = {
        "ECC": card.health.ecc_uncorrected,
        "Xid": card.health.xids,
        "row remaps": card.health.remap_pending,
        "throttling": card.reading.throttle,
        "history": card.history,
    }
    unknown = [name for name, value in sensors.items() if value is None]
    if unknown and card.device.kind == "gpu":
        yield Reason(card, "sensors_unknown", "pass", f"unknown: {', '.join(unknown)}")


def throttling(card: CardAudit) -> Iterator[Reason]:
    for each in card.throttling:
        if name := abnormal_throttles(each.bit):
            text = f"throttled: {name} in {each.windows} of {card.windows} windows, "
            text += f"first at {each.first_s:.1f} s"
            yield Reason(card, "throttled", _throttling_grade(each, card), text, each.first_s)


def _throttling_grade(seen: Throttling, card: CardAudit) -> Grade:
    """The grade for one kind of throttling.

    Software thermal throttling only eases a warm card down. The other kinds are last resorts.
    """
    share = seen.windows / max(card.windows, 1)
    repeated = seen.windows > STRAY_WINDOWS or (seen.windows > 1 and share >= 0.5)
    if repeated and (seen.longest_s >= LASTING_S or share >= LASTING_SHARE):
        return "warn" if seen.bit == Throttle.SOFTWARE_THERMAL else "fail"
    if seen.bit in (Throttle.HARDWARE_THERMAL, Throttle.POWER_BRAKE):
        return "warn"
    return "warn" if repeated and share >= STRAY_SHARE else "pass"
