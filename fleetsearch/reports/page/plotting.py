"""The look that all plots share. A plot is the JSON that plotly.js takes."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

Plot = dict[str, Any]

INK, GREY, GRID = "#1b2430", "#7b8694", "#e6e9ee"
BLUE, GREEN, AMBER, RED = "#2563b0", "#177a4c", "#c27a00", "#c0292e"
MAGENTA = "#c2188b"
LOG_TICKS, MOST_FINE_DECADES = (1, 2, 5), 3.5  # a longer axis has ticks at powers of ten alone
MARGIN, LEAST_LOG_MARGIN = 0.05, 0.1  # at each end of an axis: a share of it, and decades


def label(text: object) -> str:
    """Text escaped for plotly, which reads tags and entities in every label."""
    return html.escape(str(text), quote=False)


def axis(title: str, **more: Any) -> Plot:
    frame = {"gridcolor": GRID, "linecolor": GREY, "zeroline": False, "automargin": True}
    numbers = {"exponentformat": "none", "separatethousands": True}
    return frame | numbers | {"title": {"text": title, "standoff": 8}} | more


def span(values: Iterable[float], least: float = 0.04) -> list[float]:
    """A range that holds the values, and is at least this share of the highest wide."""
    ordered = sorted(values)
    low, high = ordered[0], ordered[-1]
    margin = max(MARGIN * (high - low), (least * high - (high - low)) / 2)
    return [max(0.0, low - margin), high + margin]


def log_axis(title: str, values: Iterable[float]) -> Plot:
    """A logarithmic axis with full labels, as plotly's own show a bare 2 for both 20 and 200."""
    logs = [math.log10(value) for value in values]
    margin = max(LEAST_LOG_MARGIN, MARGIN * (max(logs) - min(logs)))
    low, high = min(logs) - margin, max(logs) + margin
    steps = (
        range(1, 10) if high - low < 1 else LOG_TICKS if high - low < MOST_FINE_DECADES else (1,)
    )
    powers = range(math.floor(low), math.ceil(high) + 1)
    ticks = [step * 10.0**power for power in powers for step in steps]
    texts = [f"{tick:,.0f}" if tick >= 1 else f"{tick:g}" for tick in ticks]
    return axis(title, type="log", range=[low, high], tickvals=ticks, ticktext=texts)


def points(
    name: str, x: Sequence[float], y: Sequence[float], text: Iterable[str], **marker: Any
) -> Plot:
    """A trace of markers. `text` shows under the pointer."""
    crowded = len(x) > 1000
    return {
        "type": "scatter",
        "mode": "markers",
        "name": label(name),
        "x": list(x),
        "y": [float(f"{each:.6g}") for each in y],
        "hovertext": [label(each) for each in text],
        "hoverinfo": "text",
        "cliponaxis": False,
        "marker": {"color": BLUE, "size": 3.5 if crowded else 7, "opacity": 0.55} | marker,
    }


def line(name: str, x: Sequence[float], y: Sequence[float], **style: Any) -> Plot:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": label(name),
        "x": list(x),
        "y": list(y),
        "hoverinfo": "skip",
        "line": {"color": INK, "width": 1.75} | style,
    }


def plot(traces: Iterable[Plot], x: Plot, y: Plot, **layout: Any) -> Plot:
    shared = {
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "margin": {"l": 56, "r": 16, "t": 30, "b": 44},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "showlegend": True,
        "hovermode": "closest",
    }
    drawn = [trace for trace in traces if trace["x"]]
    return {"data": drawn, "layout": shared | {"xaxis": x, "yaxis": y} | layout}
