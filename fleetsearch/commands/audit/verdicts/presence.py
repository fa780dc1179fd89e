"""Presence: every card is there, and did all that was asked of it without a fault."""

from collections.abc import Iterator, Sequence

from fleetsearch.commands.audit.verdicts.evidence import Reason, Standards, own_faults
from fleetsearch.records.audit import CardAudit
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.study import CardState, Incident, Verdict

_NOT_THE_CARDS = (Verdict.NODE, Verdict.SETUP, Verdict.BUSY, Verdict.INTERRUPTED)
_DEVICE_FAULTS = (FaultKind.HANG, FaultKind.POISONED, FaultKind.LOST_WORKER)


def count(found: int, standards: Standards) -> Iterator[Reason]:
    if (expect := standards.expect) and found < expect:
        yield Reason(None, "too_few_cards", "fail", f"Found {found} of the {expect} cards expected")
    elif expect and found > expect:
        text = f"Found {found} cards, where {expect} were expected"
        yield Reason(None, "too_many_cards", "warn", text)


def presence(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    """Findings on like cards that met a fault or did not finish."""
    for card in cards:
        reasons = [*_faults(card, cards), *_undecided(card)]
        yield from reasons
        explained = any(reason.grade in ("fail", "untested") for reason in reasons)
        if not explained and not _finished(card):
            yield Reason(card, "unfinished", "untested", card.unfinished or "it was not measured")


def _finished(card: CardAudit) -> bool:
    return len(card.rounds_tflops) > 1 and not card.unfinished


def _undecided(card: CardAudit) -> Iterator[Reason]:
    for each in [each for each in card.incidents if each.verdict == Verdict.UNDECIDED][:1]:
        text = f"our plan {each.fault.kernel} failed on it ({each.fault}), and cuBLASLt did not"
        yield Reason(card, "kernel_or_card", "untested", f"{text}: audit it beside a like card")


def _faults(card: CardAudit, cards: Sequence[CardAudit]) -> Iterator[Reason]:
    for each in card.incidents:
        if each.fault.kind == FaultKind.HARDWARE:
            yield Reason(card, "hardware_fault", "fail", str(each.fault))
            return
    faults = [
        each
        for each in own_faults(card)
        if each.fault.kind in _DEVICE_FAULTS and each.verdict not in _NOT_THE_CARDS
    ]
    if not faults:
        return
    hangs = [each for each in faults if each.fault.kind == FaultKind.HANG]
    first, code = (hangs[0], "hang") if hangs else (faults[0], "device_error")
    where = first.shape or "start-up or in a test of the card"
    text = f"{'it hung' if hangs else first.fault.kind} at {where}: {first.fault.message}"
    if len(faults) > 1:
        text += f" ({len(faults)} faults)"
    # A worker can be killed from outside, so its death proves nothing about the card.
    own = [each for each in faults if each.fault.kind != FaultKind.LOST_WORKER]
    if len(own) > 1 or (own and card.state == CardState.QUARANTINED):
        if _others_manage(card, first, cards):
            yield Reason(card, code, "fail", text)
        else:
            yield Reason(card, code, "untested", f"{text}; no like card beside it did better")
    elif _finished(card):
        yield Reason(card, code, "untested" if hangs else "warn", f"{text}, but not on the retry")
    else:
        yield Reason(card, code, "untested", text)


def _others_manage(card: CardAudit, incident: Incident, cards: Sequence[CardAudit]) -> bool:
    """Whether a like card, on the same host if it has one, did the same work with no fault."""
    others = [each for each in cards if each is not card]
    beside = [each for each in others if each.device.host == card.device.host] or others
    return any(
        each.rounds_tflops and not any(i.shape == incident.shape for i in own_faults(each))
        for each in beside
    )
