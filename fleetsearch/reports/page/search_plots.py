"""A search's trials, three ways: in order, by size, and under the roofline."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from fleetsearch.hardware.roofline import intensity, roof_tflops
from fleetsearch.records.failures import failures
from fleetsearch.records.results import Measurement
from fleetsearch.records.study import Study, unit
from fleetsearch.records.text import rate
from fleetsearch.reports.page import plotting as draw
from fleetsearch.reports.page.plotting import Plot
from fleetsearch.reports.page.roofs import Roofs
from fleetsearch.reports.trials import timing

MOST_POINTS = 12_000  # a browser draws each as an element of its own
FEWEST_CELLS, MOST_CELLS = 12, 48  # along one side of the map
# A rate is far below the rest at so many interquartile ranges below the lower quartile, unless it
# is still this share of that quartile.
FAR_QUARTILE_GAPS, NEVER_FAR = 3, 0.97
LEAST_COLOUR_SPAN = 0.2  # of the best rate, so that noise stays one colour


class SearchPlots:
    """The plots of a search. Trials of a card that gave a wrong answer are drawn apart."""

    def __init__(self, study: Study) -> None:
        self.study, self.unit = study, unit(study.info.dtype)
        measured = {t.number: t.measurement for t in study.trials if t.measurement}
        self.doubted = {n: each for n, each in measured.items() if not study.trusts(each.card)}
        self.trusted = {n: each for n, each in measured.items() if n not in self.doubted}
        self.stride = max(1, math.ceil(len(study.trials) / MOST_POINTS))
        headline = study.headline
        figures = (headline.burst, headline.sustained) if headline else ()
        self.confirmed = [
            (f"confirmed {timing(study, each.measurement)}", each.measurement)
            for each in figures
            if each and study.trusts(each.measurement.card)
        ]
        self.failures = failures(study)
        self._failing = [each.shape for each in self.failures.shapes]
        shapes = [*(each.shape for each in self.trusted.values()), *self._failing]
        # The two sizes that the map spans: M and N, unless one of them was held fixed.
        self.sides = [side for side in "mnk" if len({getattr(s, side) for s in shapes}) > 1][:2]

    def convergence(self) -> Plot:
        """The plot of the trials in order. Failures and very slow ones line its foot."""
        trials = self.study.trials
        failed = [trial for trial in trials if trial.verdict][:: self.stride]
        ends = [trials[0].number, trials[-1].number]
        best = list(accumulate((each.tflops for each in self.trusted.values()), max))
        pairs = enumerate(zip(self.trusted, best, strict=True))
        steps = {n: tflops for i, (n, tflops) in pairs if not i or tflops > best[i - 1]}
        steps |= {ends[1]: best[-1]} if best else {}
        sought = self.study.info.settings.get("objective") == "sustained"
        confirmed = [(n, m) for n, m in self.confirmed if m.sustained == sought]
        rates = [each.tflops for each in self.study.measurements]
        low, high = np.quantile(rates, [0.25, 0.75])
        least = min(low - FAR_QUARTILE_GAPS * (high - low), NEVER_FAR * low)
        bulk = [each for each in rates if each >= least]
        span = draw.span([*bulk, *(each.tflops for _, each in confirmed)])
        traces = self._trials(lambda number, _: number)
        for trace in traces:
            symbols = ["circle" if y >= span[0] else "triangle-down" for y in trace["y"]]
            trace["y"] = [max(y, span[0]) for y in trace["y"]]
            trace["marker"]["symbol"] = symbols if "triangle-down" in symbols else "circle"
        text = [f"trial {trial.number}: {trial.shape}, {trial.verdict}" for trial in failed]
        numbers = [trial.number for trial in failed]
        traces += [
            _crosses("no result", numbers, [span[0]] * len(failed), text),
            draw.line("best single trial", list(steps), list(steps.values()), shape="hv"),
        ]
        for name, each in confirmed:
            traces.append(draw.line(name, ends, [each.tflops] * 2, color=draw.MAGENTA, dash="dash"))
        x = draw.axis("Trial", dtick=1 if len(trials) < 12 else None)
        return draw.plot(traces, x, draw.axis(self.unit, range=span))

    def size_map(self) -> Plot | None:
        failing, hovers = self._failing, [f"{shape} fails" for shape in self._failing]
        if len(self.sides) == 1:
            traces = self._trials(lambda _, each: getattr(each.shape, self.sides[0]))
            span = draw.span(each.tflops for each in self.study.measurements)
            sizes = [getattr(shape, self.sides[0]) for shape in failing]
            traces.append(_crosses("failing shape", sizes, [span[0]] * len(sizes), hovers))
            rates = draw.axis(self.unit, range=span)
            return draw.plot(traces, draw.axis(self.sides[0].upper()), rates)
        if not (self.sides and self.trusted):
            return None
        measured = sorted(self.trusted.values(), key=lambda each: each.tflops)
        shapes, count = [*(each.shape for each in measured), *failing], len(measured)
        across, up = (_cells([getattr(s, side) for s in shapes], side) for side in self.sides)
        best = dict(zip(zip(up.cells, across.cells, strict=True), measured, strict=False))
        x, y = across.edges, up.edges
        grid = [[best.get((r, c)) for c in range(len(x) - 1)] for r in range(len(y) - 1)]
        shown = [each.tflops for each in best.values()]
        heatmap = {
            "type": "heatmap",
            "x": x,
            "y": y,
            "z": [[each and each.tflops for each in row] for row in grid],
            "hovertext": [[self._hover(each) if each else "" for each in row] for row in grid],
            "hoverinfo": "text",
            "hoverongaps": False,
            "xgap": 1,
            "ygap": 1,
            "zmin": min(*shown, (1 - LEAST_COLOUR_SPAN) * max(shown)),
            "zmax": max(shown),
            "colorscale": "Viridis",
            "colorbar": {"title": {"text": self.unit}, "thickness": 12, "outlinewidth": 0},
        }
        marks = _crosses("failing shape", across.places[count:], up.places[count:], hovers)
        return draw.plot([heatmap, marks], across.axis, up.axis, showlegend=bool(failing))

    def roofline(self, roofs: Roofs) -> Plot:
        def across(each: Measurement) -> float:
            return float(f"{intensity(each.shape, each.dtype):.5g}")

        traces = self._trials(lambda _, each: across(each))
        for (name, each), symbol in zip(self.confirmed, ("diamond", "star"), strict=False):
            style: Plot = {"color": draw.MAGENTA, "symbol": symbol, "size": 12, "opacity": 1}
            style["line"] = {"color": "white", "width": 1}
            text = [self._hover(each)]
            traces.append(draw.points(name, [across(each)], [each.tflops], text, **style))
        spots = [x for trace in traces for x in trace["x"]]
        peak, bandwidth = (r.value if r else math.inf for r in (roofs.compute, roofs.memory))
        if roofs.compute or roofs.memory:
            ridge = [peak / bandwidth * 1e3] if roofs.compute and roofs.memory else []
            spots = sorted([min(spots + ridge) / 1.3, *ridge, max(spots + ridge) * 1.3])
            name = "roof" if ridge else "compute roof" if roofs.compute else "memory roof"
            traces.append(draw.line(name, spots, [roof_tflops(x, peak, bandwidth) for x in spots]))
        return draw.plot(
            traces,
            draw.log_axis("Operations per byte of A, B and C", spots),
            draw.log_axis(self.unit, (y for trace in traces for y in trace["y"])),
        )

    def _trials(self, across: Callable[[int, Measurement], float]) -> list[Plot]:
        traces = []
        for name, trials, color in (
            ("trial", self.trusted, draw.BLUE),
            ("on a card that gave a wrong answer", self.doubted, draw.AMBER),
        ):
            shown = list(trials.items())[:: self.stride]
            x, y = [across(*pair) for pair in shown], [each.tflops for _, each in shown]
            text = [f"trial {number}: {self._hover(each)}" for number, each in shown]
            traces.append(draw.points(name, x, y, text, color=color))
        return traces

    def _hover(self, measured: Measurement) -> str:
        return f"{measured.shape}, {rate(measured.tflops)} {self.unit}"


def _crosses(name: str, x: Sequence[float], y: Sequence[float], text: list[str]) -> Plot:
    style: Plot = {"color": draw.RED, "symbol": "x", "size": 9, "opacity": 1}
    return draw.points(name, x, y, text, line={"color": "white", "width": 1}, **style)


class _Side(NamedTuple):
    """One side of the map."""

    edges: list[float]  # of its cells
    cells: list[int]  # each size's
    places: list[int]  # where each size lies on the axis
    axis: Plot


def _cells(sizes: list[int], side: str) -> _Side:
    count = min(MOST_CELLS, max(FEWEST_CELLS, round(math.sqrt(len(sizes)))))
    distinct, cells = np.unique(sizes, return_inverse=True)
    if len(distinct) <= count:  # a cell for each size
        ticks = list(range(0, len(distinct), math.ceil(len(distinct) / FEWEST_CELLS)))
        texts = [str(distinct[i]) for i in ticks]
        axis = draw.axis(side.upper(), tickvals=ticks, ticktext=texts, showgrid=False)
        return _Side(
            [i - 0.5 for i in range(len(distinct) + 1)], cells.tolist(), cells.tolist(), axis
        )
    edges = np.linspace(distinct[0], distinct[-1], count + 1)
    cells = np.digitize(sizes, edges[1:-1])
    return _Side(edges.tolist(), cells.tolist(), sizes, draw.axis(side.upper(), showgrid=False))
