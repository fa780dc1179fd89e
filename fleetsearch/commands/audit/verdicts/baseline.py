"""The fleet against an earlier audit, and each card against its own past."""

import math
from collections.abc import Iterator, Sequence
from enum import StrEnum
from statistics import median, median_high

from fleetsearch.commands.audit.verdicts import peers
from fleetsearch.commands.audit.verdicts.evidence import Reason, Standards, gemm_rates, grouped
from fleetsearch.commands.audit.verdicts.peers import CLOSE_BELOW
from fleetsearch.commands.audit.verdicts.speed import MEDIAN_ERROR, Quantity, quantities
from fleetsearch.fleet.options import names_device
from fleetsearch.records.audit import Audit, CardAudit, MissingCard
from fleetsearch.records.text import rate


class Code(StrEnum):
    """The findings that need the baseline. A merge may have none, so it keeps them all."""

    RATE_BELOW = "rate_below_baseline"
    BANDWIDTH_BELOW = "bandwidth_below_baseline"
    UNLIKE = "baseline_unlike"
    SHORTER = "baseline_shorter"
    CARD_NEW = "card_new"
    CARD_MOVED = "card_moved"
    DRIVER_CHANGED = "driver_changed"
    VERSIONS_CHANGED = "versions_changed"


def missing(audit: Audit, standards: Standards) -> list[MissingCard]:
    """The baseline's cards that were looked for and not found, and those already noted."""
    expected = {each.device.uuid: each for each in audit.missing}
    for uuid, card in standards.by_uuid.items():
        wanted = standards.devices
        if not wanted or any(names_device(item, card.device.index, uuid) for item in wanted):
            expected[uuid] = MissingCard(card.device, card.history.serial if card.history else None)
    found = {card.device.uuid for card in audit.cards}
    return [each for uuid, each in expected.items() if uuid not in found]


def changes(audit: Audit, standards: Standards) -> Iterator[Reason]:
    for each in audit.missing:
        serial = f", serial number {each.serial}," if each.serial else ""
        text = f"The card {each.device}{serial} was in the baseline and is missing"
        yield Reason(None, "card_missing", "fail", text)
    if not standards.baseline:
        return
    before_s = standards.baseline.load_s
    if before_s and (audit.load_s or 0) > 2 * before_s:
        text = f"The baseline ran for only {before_s:g} s, on cooler cards"
        yield Reason(None, Code.SHORTER, "pass", text)
    for card in audit.cards:
        if before := standards.by_uuid.get(card.device.uuid):
            yield from _since(before, card)
        elif card.device.uuid != "unknown":
            yield Reason(card, Code.CARD_NEW, "pass", "new since the baseline")


def _since(before: CardAudit, card: CardAudit) -> Iterator[Reason]:
    was, now = before.device, card.device
    then_at, now_at = (each.history and each.history.pci_address for each in (before, card))
    # Indices shift when a neighbour drops out, so a PCI address is the better witness.
    other_slot = then_at != now_at if then_at and now_at else was.index != now.index
    if other_slot or was.host != now.host:
        place = f"{was.name}, PCI address {then_at}" if then_at else was.name
        yield Reason(card, Code.CARD_MOVED, "pass", f"moved since the baseline, from {place}")
    old, new = (
        each.device.versions | {"VBIOS": each.history and each.history.vbios}
        for each in (before, card)
    )
    changed = [name for name in new if new[name] and old.get(name) not in (None, new[name])]
    codes = grouped(
        changed, lambda n: Code.DRIVER_CHANGED if n == "driver" else Code.VERSIONS_CHANGED
    )
    for code, names in codes.items():
        text = ", ".join(f"{name} {old[name]} is now {new[name]}" for name in names)
        yield Reason(card, code, "pass", f"since the baseline, {text}")


def speed(cards: Sequence[CardAudit], standards: Standards) -> Iterator[Reason]:
    """Findings on the speed of like cards, beside their speed in the baseline."""
    if standards.earlier(cards[0].device):
        for quantity in quantities(cards):
            yield from _against_the_past(quantity, standards)
    elif standards.baseline:
        for card in gemm_rates(cards):
            text = "the baseline has no like card to compare it with"
            yield Reason(card, Code.UNLIKE, "warn", text)


def _against_the_past(quantity: Quantity, standards: Standards) -> Iterator[Reason]:
    """Compare each card with its own figure in the baseline, or else with its model's median."""
    if not (rates := quantity.rates):
        return
    device, code = next(iter(rates)).device, Code(f"{quantity.code}_below_baseline")
    figures = {
        each.device.uuid: figure
        for each in standards.earlier(device)
        if (figure := getattr(each, quantity.field) or 0) > 0
    }
    if not figures:
        return
    middle = median(figures.values())
    deviation = peers.spread(each / middle for each in figures.values())
    error = peers.noise(rates.values())
    shares = {
        card: peers.confirmed(own) / figures.get(card.device.uuid, middle)
        for card, own in rates.items()
    }
    fleet_share = median_high(shares.values())
    fleet_error = MEDIAN_ERROR * deviation / math.sqrt(len(rates))
    if len(rates) > 1 and peers.grade(fleet_share, fleet_error, error, CLOSE_BELOW) != "pass":
        text = f"On {device.model}, {quantity.name} is {1 - fleet_share:.1%} below the baseline"
        yield Reason(None, code, "warn", text)
    for card, share in shares.items():
        if own := figures.get(card.device.uuid):
            grade = peers.grade(share, math.sqrt(2) * error, error, CLOSE_BELOW)
            what = f"its own {rate(own)} {quantity.unit} in the baseline"
        else:
            grade, what = peers.grade(share, deviation, error), "the baseline's median"
        if grade != "pass":
            yield Reason(card, code, grade, f"{quantity.name} is {1 - share:.1%} below {what}")
