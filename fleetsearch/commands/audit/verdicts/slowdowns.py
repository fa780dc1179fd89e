"""Speed through time: a card that turns slow, or is slow again and again."""

from collections.abc import Iterator, Sequence

from fleetsearch.commands.audit.verdicts import peers
from fleetsearch.commands.audit.verdicts.evidence import Reason, gemm_rates, most
from fleetsearch.commands.audit.verdicts.peers import BEYOND_NOISE, FAIL_BELOW, WARN_BELOW
from fleetsearch.records.audit import WORST_FIRST, CardAudit, Grade

FEWEST_WINDOWS = 3  # that a failure rests on
TURNED_S, TURNED_SHARE = 1.0, 0.1  # slow at the end for either of these has turned slow
TWICE_S = 2.0  # two slowdowns or more fail if they last this long in all
OFTEN, OFTEN_SHARE = 3, 0.01  # so many slowdowns fail if they take this share of the load
LONG_S = 10.0  # one slowdown of this length fails, even if it ended
FEWEST_SLIDE_ROUNDS = 4  # two early ones and two late ones
NOTABLE_S = 0.5
SLIDE_WARNS, SLIDE_FAILS = 0.15, 0.25  # heat takes some of a healthy card's first rate


def slowdowns(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    """Findings on like cards whose speed changed. Each card gets only its clearest one."""
    rates = gemm_rates(cards)
    shares = peers.shares(rates)
    # A lone card's scatter is its own fault's.
    noise = BEYOND_NOISE * peers.scatter(rates.values()) if len(rates) > 1 else 0.0
    own = {card: [*_slowdowns(card), *_slide(card)] for card in cards}
    failed = [card for card in cards if any(each.grade == "fail" for each in own[card])]
    common = most(len(failed), len(cards))
    for card in cards:
        reasons = own[card]
        if not common and _depth(card) < noise:
            reasons = [_doubted(each) for each in reasons]
        reasons += _beside_peers(card, shares.get(card, []), noise)
        if not reasons:
            continue
        reason = min(reasons, key=lambda each: WORST_FIRST.index(each.grade))
        if reason.grade != "fail":
            yield reason
        elif card.device.kind == "cpu":
            yield reason._replace(grade="warn", text=f"{reason.text}, but a processor is shared")
        elif common:
            why = "most like cards slowed too, so suspect power or cooling"
            yield reason._replace(grade="untested", text=f"{reason.text}; {why}")
        else:
            yield reason


def _depth(card: CardAudit) -> float:
    """The largest share of its rate that the card ever lost."""
    rates = card.rounds_tflops or [1.0]
    return 1 - min([min(rates) / max(rates), *(each.lowest_share for each in card.spells.listed)])


def _doubted(reason: Reason) -> Reason:
    if reason.grade != "fail":
        return reason
    return reason._replace(grade="warn", text=f"{reason.text}, but like cards' rates are noisy too")


def _moment(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:.0f} s"


def _slowdowns(card: CardAudit) -> Iterator[Reason]:
    dips = card.spells
    if not dips.listed:
        return
    first, last = dips.listed[0], dips.listed[-1]
    solid = sum(each.windows for each in dips.listed) >= FEWEST_WINDOWS
    lasting = last.seconds >= min(TURNED_S, TURNED_SHARE * card.loaded_s)
    if dips.ongoing and lasting and last.windows >= FEWEST_WINDOWS:
        text = f"it turned slow at {_moment(last.start_s)}: {last.share:.0%} of its earlier rate"
        yield Reason(card, "turned_slow", "fail", f"{text} from then on", last.start_s)
        return
    if dips.count >= OFTEN:
        fails = dips.seconds >= min(TWICE_S, OFTEN_SHARE * card.loaded_s)
    else:
        fails = solid and dips.seconds >= (TWICE_S if dips.count > 1 else LONG_S)
    notable = dips.count >= OFTEN or (solid and dips.seconds >= NOTABLE_S)
    grade: Grade = "fail" if fails else "warn" if notable else "pass"
    if dips.count == 1:
        text = f"it fell to {first.share:.0%} of its usual rate once, "
        text += f"from {_moment(first.start_s)} to {_moment(first.end_s)}"
        yield Reason(card, "slow_spell", grade, text, first.start_s)
        return
    lowest = min(each.lowest_share for each in dips.listed)
    early = ", ".join(_moment(each.start_s) for each in dips.listed[:-1][:3])
    text = f"it was slow {dips.count} times, down to {lowest:.0%} of its usual rate and for "
    text += f"{_moment(dips.seconds)} in all: at {early}, and last at {_moment(last.start_s)}"
    yield Reason(card, "slow_repeatedly", grade, text, first.start_s)


def _beside_peers(card: CardAudit, shares: Sequence[float], noise: float) -> Iterator[Reason]:
    """A finding for a slowdown that is too gradual or early to show in the card's own rates."""
    if not shares:
        return
    best = sorted(shares)[len(shares) * 3 // 4]
    limit = min(1 - max(FAIL_BELOW, noise), best * (1 - max(WARN_BELOW, noise)))
    if len(slow := [i for i, share in enumerate(shares) if share <= limit]) < 2:
        return
    at_s, lowest = card.rounds_start_s[slow[0]], min(shares)
    behind = f"up to {1 - lowest:.0%} below like cards"
    if len(slow) == len(shares) - slow[0]:
        text = f"it turned slow at {_moment(at_s)}: {behind} from then on"
        yield Reason(card, "turned_slow", "fail", text, at_s)
    else:
        text = f"it was {behind} in {len(slow)} of {len(shares)} rounds, first at {_moment(at_s)}"
        yield Reason(card, "slow_repeatedly", "fail", text, at_s)


def _slide(card: CardAudit) -> Iterator[Reason]:
    """A finding for a gradual loss that like cards cannot show, being absent or as bad."""
    if len(rates := card.rounds_tflops) < FEWEST_SLIDE_ROUNDS:
        return
    early = min(rates[:2])
    if (loss := 1 - max(rates[-2:]) / early) >= SLIDE_WARNS:
        began = next(i for i, rate in enumerate(rates) if rate <= early * (1 - FAIL_BELOW))
        at_s = card.rounds_start_s[began]
        text = f"it turned slow from {_moment(at_s)} on, and ended {loss:.0%} below its first rate"
        yield Reason(card, "turned_slow", "fail" if loss >= SLIDE_FAILS else "warn", text, at_s)
