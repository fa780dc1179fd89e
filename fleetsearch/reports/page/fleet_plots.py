"""The plot of cards side by side."""

from collections.abc import Sequence
from typing import NamedTuple

from fleetsearch.records.audit import Grade
from fleetsearch.records.device import Device
from fleetsearch.reports.page import plotting as draw
from fleetsearch.reports.page.plotting import Plot

MOST_NAMED = 8
NAME_LENGTH = 18
STYLES = {  # the symbols tell them apart in black and white
    "pass": (draw.BLUE, "circle"),
    "warn": (draw.AMBER, "diamond"),
    "fail": (draw.RED, "x"),
    "untested": (draw.GREY, "square-open"),
}


class Mark(NamedTuple):
    """One card's point in the plot."""

    device: Device
    of_median: float
    grade: Grade
    series: str  # its entry in the legend


def side_by_side(cards: Sequence[Mark]) -> Plot | None:
    """The plot of each card against its model's median, in order of host."""
    if len(cards) < 2:
        return None
    cards = sorted(cards, key=lambda card: (card.device.host, card.device.index))
    percents = [100 * (card.of_median - 1) for card in cards]
    names = {
        i: draw.label(f"{_short(c.device.host)}:{c.device.index}") for i, c in enumerate(cards)
    }
    traces = []
    for grade, (color, symbol) in STYLES.items():
        if x := [i for i, card in enumerate(cards) if card.grade == grade]:
            y = [percents[i] for i in x]
            text = [f"{cards[i].device}: {percents[i]:+.1f}%" for i in x]
            style: Plot = {"color": color, "symbol": symbol, "size": 9, "opacity": 0.9}
            traces.append(draw.points(cards[x[0]].series, x, y, text, **style))
            if grade != "pass" and len(x) <= MOST_NAMED < len(cards):
                named = {"text": [names[i] for i in x], "textposition": "top center"}
                traces[-1] |= named | {"mode": "markers+text"}
    ends = [-0.6, len(cards) - 0.4]
    traces.append(draw.line("median", ends, [0, 0], color=draw.GREY, width=1))
    if len(cards) > MOST_NAMED:  # the first cards of some hosts
        firsts = sorted({c.device.host: i for i, c in reversed(list(enumerate(cards)))}.values())
        names = {i: names[i] for i in firsts[:: -(-len(firsts) // MOST_NAMED)]}
    ticks = {"tickvals": list(names), "ticktext": list(names.values())}
    # A range that is too tight would make noise look like a fault.
    span = [min(-5, min(percents) - 2), max(5, max(percents) + 2)]
    return draw.plot(
        traces,
        draw.axis("Card", range=ends, **ticks),
        draw.axis("Against the median", range=span, ticksuffix="%"),
    )


def _short(host: str) -> str:
    """A long name cut to its end, where the hosts of one fleet tend to differ."""
    return host if len(host) <= NAME_LENGTH else f"\N{HORIZONTAL ELLIPSIS}{host[-NAME_LENGTH:]}"
