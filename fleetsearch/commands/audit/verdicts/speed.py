"""Speed against like cards, and against other hosts."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

from fleetsearch.commands.audit.verdicts import peers
from fleetsearch.commands.audit.verdicts.evidence import (
    Rates,
    Reason,
    copy_rates,
    gemm_rates,
    grouped,
)
from fleetsearch.commands.audit.verdicts.peers import CLOSE_BELOW, FAIL_BELOW, FAR_OUTSIDE
from fleetsearch.records.audit import CardAudit
from fleetsearch.records.study import unit
from fleetsearch.records.text import rate

MEDIAN_ERROR = 1.25  # of a median, over that of a mean


class Quantity(NamedTuple):
    """Something whose speed is judged: the rate of multiplying, or the memory bandwidth."""

    code: str  # the start of its findings' codes
    name: str
    unit: str
    field: str  # of CardAudit, which holds a card's figure
    rates: Rates

    def figure(self, card: CardAudit) -> str:
        return f"{self.name}, {rate(getattr(card, self.field))} {self.unit},"


def quantities(cards: Sequence[CardAudit]) -> tuple[Quantity, Quantity]:
    return (
        Quantity("rate", "the rate", unit(cards[0].device.dtype), "tflops", gemm_rates(cards)),
        Quantity("bandwidth", "the memory bandwidth", "GB/s", "bandwidth_gbs", copy_rates(cards)),
    )


def speed(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    """Findings on the speed of like cards, beside each other."""
    for quantity in quantities(cards):
        yield from _against_peers(quantity)
        yield from _against_hosts(quantity)


def _against_peers(quantity: Quantity) -> Iterator[Reason]:
    standings, code = peers.standings(quantity.rates), f"{quantity.code}_below_peers"
    best = max((each.share for each in standings.values()), default=1.0)
    most_are_slow = 1 / best <= 1 - FAIL_BELOW
    for card, (share, grade, _) in standings.items():
        if grade != "pass":
            text = f"is {1 - share:.1%} below the median of {len(standings)} like cards"
            if grade == "warn" and 1 - share > FAIL_BELOW:
                text += ", but the measurements disagree"
            yield Reason(card, code, grade, f"{quantity.figure(card)} {text}")
        elif most_are_slow and share / best <= 1 - FAIL_BELOW:
            text = f"is {1 - share / best:.1%} below the fastest like card's, and so are most"
            yield Reason(card, code, "warn", f"{quantity.figure(card)} {text}")


def _against_hosts(quantity: Quantity) -> Iterator[Reason]:
    """Findings on hosts that are slow as a whole, which would hide in the spread of the cards."""
    shares = peers.shares(quantity.rates)
    hosts = {h: c for h, c in grouped(shares, lambda card: card.device.host).items() if len(c) > 1}
    if len(hosts) < 2:
        return
    medians = {
        host: [median(column) for column in peers.columns(shares[card] for card in cards)]
        for host, cards in hosts.items()
    }
    within = peers.spread(
        fmean(shares[card]) / fmean(medians[host]) for host in hosts for card in hosts[host]
    )
    code = f"{quantity.code}_below_hosts"
    for host, own in peers.shares(medians).items():
        share, cards = peers.confirmed(own), hosts[host]
        error = MEDIAN_ERROR * within / math.sqrt(len(cards) - 1)
        if 1 - share + peers.EPSILON >= max(CLOSE_BELOW, FAR_OUTSIDE * error):
            text = f"{quantity.name} is {1 - share:.1%} below the median of {len(hosts)} hosts"
            yield Reason(None, code, "warn", f"On {host}, {text}")
            for card in cards:
                if fmean(shares[card]) / fmean(medians[host]) * share <= 1 - CLOSE_BELOW / 2:
                    yield Reason(card, code, "warn", f"across its host, {text}")
