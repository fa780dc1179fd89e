"""Rates over time: a search's sustained run, and an audited card among its peers."""

from collections.abc import Sequence

from fleetsearch.records.audit import CardAudit
from fleetsearch.records.results import Measurement
from fleetsearch.records.study import unit
from fleetsearch.records.text import rate
from fleetsearch.reports.page import plotting as draw
from fleetsearch.reports.page.plotting import Plot

MOST_PEERS = 8


def sustained_run(measured: Measurement) -> Plot | None:
    """The plot of rate and clock over time. The lines coincide where the clock sets the rate."""
    if len(measured.series) < 2:
        return None
    per, (times, rates, _) = unit(measured.dtype), zip(*measured.series, strict=True)
    text = [f"{at_s:.1f} s: {rate(tflops)} {per}" for at_s, tflops, _ in measured.series]
    ends = [0, times[-1]]
    traces = [
        draw.points("rate", times, rates, text, size=4) | {"mode": "lines+markers"},
        draw.line("sustained figure", ends, [measured.tflops] * 2, color=draw.MAGENTA, dash="dot"),
    ]
    shares, layout = [each / measured.tflops for each in rates], {}
    clocks = [(each.at_s, each.sm_clock_mhz) for each in measured.series if each.sm_clock_mhz]
    usual_mhz = measured.reading.sm_clock_mhz
    if clocks and usual_mhz:
        shares += [mhz / usual_mhz for _, mhz in clocks]
    span = draw.span(shares)
    if clocks and usual_mhz:
        text = [f"{at_s:.1f} s: {mhz:,.0f} MHz" for at_s, mhz in clocks]
        x, y = zip(*clocks, strict=True)
        clock = draw.points("measured clock", x, y, text, size=4, color=draw.AMBER)
        traces.append(clock | {"mode": "lines+markers", "yaxis": "y2"})
        beside = {"overlaying": "y", "side": "right", "showgrid": False, "tickmode": "auto"}
        layout["yaxis2"] = draw.axis("MHz", range=[usual_mhz * each for each in span], **beside)
    y_axis = draw.axis(per, range=[measured.tflops * each for each in span])
    return draw.plot(traces, draw.axis("Seconds of load"), y_axis, **layout)


def timeline(card: CardAudit, like: Sequence[CardAudit]) -> Plot | None:
    """The plot of a card's rate over time, beside a sample of the like cards that passed."""
    if not card.timeline:
        return None
    peers = [each for each in like if each.verdict == "pass" and each.timeline]
    peers = peers[:: -(-len(peers) // MOST_PEERS) or 1]
    traces = [
        _windows("like cards that passed", peers, "tflops", color=draw.GREY, size=4, opacity=0.4),
        _windows("this card", [card], "tflops", color=draw.RED, size=5, opacity=0.9),
    ]
    if any(series.lowest_tflops != series.tflops for series in card.timeline):
        style = {"color": draw.RED, "size": 5, "symbol": "triangle-down-open"}
        traces.append(_windows("its slowest windows", [card], "lowest_tflops", **style))
    span = draw.span(y for trace in traces for y in trace["y"])
    y_axis = draw.axis(unit(card.device.dtype), range=span)
    return draw.plot(traces, draw.axis("Seconds into the audit"), y_axis)


def _windows(name: str, cards: Sequence[CardAudit], field: str, **style: object) -> Plot:
    x, y, text = [], [], []
    for card in cards:
        for series in card.timeline:
            rates = getattr(series, field)
            x += [round(at_s, 2) for at_s in series.at_s]
            y += rates
            text += [f"{card.device.name}, {series.shape}: {rate(each)}" for each in rates]
    return draw.points(name, x, y, text, **style)
