"""One verdict for each card, the worst of its reasons, and one for the fleet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean, median

from fleetsearch.commands.audit.verdicts import baseline, peers, presence
from fleetsearch.commands.audit.verdicts.answers import answers
from fleetsearch.commands.audit.verdicts.evidence import (
    Reason,
    Standards,
    copy_rates,
    gemm_rates,
    grouped,
    likeness,
)
from fleetsearch.commands.audit.verdicts.floors import floors
from fleetsearch.commands.audit.verdicts.health import health, throttling
from fleetsearch.commands.audit.verdicts.parts import parts
from fleetsearch.commands.audit.verdicts.reproduce import reproduce
from fleetsearch.commands.audit.verdicts.slowdowns import slowdowns
from fleetsearch.commands.audit.verdicts.speed import speed
from fleetsearch.records.audit import WORST_FIRST, Audit, CardAudit, Finding, Grade

_SETTINGS = ("power_limit_low", "baseline_unlike")  # no measurement changes these
_CAUSES = {  # of a verdict, besides the cards' own
    "no_gpu": "no GPU",
    "host_missing": "a host is missing",
    "gpus_unused": "some GPUs were not reached",
    "too_few_cards": "too few cards",
    "unfinished": "not finished",
}


def _by_model(cards: Sequence[CardAudit]) -> list[list[CardAudit]]:
    return list(grouped(cards, lambda card: likeness(card.device)).values())


def in_doubt(cards: Sequence[CardAudit], audit: Audit, standards: Standards) -> bool:
    """Whether more measurements could change a verdict, or should back one."""
    for like in _by_model(cards):
        reasons = [*_speed(like, audit, standards), *(r for c in like for r in throttling(c))]
        standings = (peers.standings(rates) for rates in (gemm_rates(like), copy_rates(like)))
        if (
            any(each.grade != "pass" and each.code not in _SETTINGS for each in reasons)
            or any(card.spells.count for card in like)
            or any(each.doubtful for found in standings for each in found.values())
        ):
            return True
    return False


def judge(
    draft: Audit, standards: Standards, known: Sequence[Reason] = (), cut_short: str = ""
) -> Audit:
    """Give verdicts to the draft's cards. `known` holds findings that their records cannot show."""
    audit = replace(draft, missing=baseline.missing(draft, standards), complete=not cut_short)
    reasons = [*presence.count(len(audit.cards), standards), *baseline.changes(audit, standards)]
    if cut_short:
        reasons.append(Reason(None, "unfinished", "untested", f"No verdict: {cut_short}"))
    shares: dict[CardAudit, list[float]] = {}
    for like in _by_model(audit.cards):
        reasons += _reasons(like, audit, standards)
        if len(rates := gemm_rates(like)) > 1:
            shares |= peers.shares(rates)
    said = {(each.card, each.code, each.grade) for each in reasons if each.card}
    reasons += [each for each in known if (each.card, each.code, each.grade) not in said]
    reasons.sort(key=lambda reason: WORST_FIRST.index(reason.grade))
    about = {
        card: list(dict.fromkeys(each.finding for each in own))
        for card, own in grouped(reasons, lambda reason: reason.card).items()
    }
    audit.cards = [_judged(card, about.get(card, []), shares.get(card)) for card in draft.cards]
    for card in audit.cards:
        only_unfinished = {each.code for each in card.findings} == {"unfinished"}
        if card.verdict in ("fail", "untested") and not only_unfinished:
            card.reproduce = reproduce(card, audit, _expected_tflops(card, standards))
    audit.fleet_findings = about.get(None, [])
    audit.findings = [each.text for each in audit.fleet_findings]
    failing = ("fail", "untested", "warn") if standards.strict else ("fail", "untested")
    audit.passed = bool(audit.cards) and not any(each.grade in failing for each in reasons)
    audit.summary = _summary(audit, standards, {each.grade for each in reasons})
    return audit


def _reasons(cards: Sequence[CardAudit], audit: Audit, standards: Standards) -> Iterator[Reason]:
    yield from answers(cards, standards)
    yield from parts(cards)
    yield from health(cards)
    yield from presence.presence(cards)
    for reason in _speed(cards, audit, standards):
        shared = reason.card and reason.card.health.other_processes
        if shared and reason.grade == "fail" and reason.code not in _SETTINGS:
            reason = reason._replace(grade="untested", text=f"{reason.text}, but it was shared")
        yield reason


def _speed(cards: Sequence[CardAudit], audit: Audit, standards: Standards) -> Iterator[Reason]:
    yield from slowdowns(cards)
    yield from speed(cards)
    yield from baseline.speed(cards, standards)
    yield from floors(cards, audit.backend, standards)


def _judged(card: CardAudit, findings: list[Finding], shares: list[float] | None) -> CardAudit:
    return replace(
        card,
        verdict=findings[0].grade if findings else "pass",
        reasons=[each.text for each in findings if each.grade != "pass"],
        remarks=[each.text for each in findings if each.grade == "pass"],
        findings=findings,
        of_median=fmean(shares) if shares else None,
        reproduce="",
    )


def _expected_tflops(card: CardAudit, standards: Standards) -> float | None:
    codes = {each.code for each in card.findings if each.grade == "fail"}
    if "rate_below_peers" in codes and card.tflops and card.of_median:
        return card.tflops / card.of_median
    if "rate_below_baseline" not in codes:
        return None
    past = standards.own_past(card.device)
    earlier = [past] if past else standards.earlier(card.device)
    return median(each.tflops or 0.0 for each in earlier) if earlier else None


def _summary(audit: Audit, standards: Standards, grades: set[Grade]) -> str:
    counts: Counter[str] = Counter(card.verdict for card in audit.cards)
    counts["missing"] = max(len(audit.missing), (standards.expect or 0) - len(audit.cards))
    codes = {each.code for each in audit.fleet_findings}
    if counts["missing"]:
        codes.discard("too_few_cards")
    causes = [cause for code, cause in _CAUSES.items() if code in codes]
    causes += [f"{counts[name]} {name}" for name in ("missing", *WORST_FIRST) if counts[name]]
    text = f"The audit {'passed' if audit.passed else 'did not pass'}: "
    text += f"{', '.join(causes) or 'no card'}."
    if standards.strict and "warn" in grades:
        text += " With --strict a warning counts."
    if "speed_not_judged" in codes:
        text += " Speed was not judged against a floor."
    return text
