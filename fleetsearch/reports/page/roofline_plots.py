"""The plots of a roofline study."""

from fleetsearch.hardware.roofline import intensity, measured_intensity, roof_tflops
from fleetsearch.hardware.workloads import typical_shapes
from fleetsearch.records.results import Measurement
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.study import unit
from fleetsearch.records.text import rate
from fleetsearch.reports.page import plotting as draw
from fleetsearch.reports.page.plotting import Plot

COLORS = (draw.BLUE, draw.GREEN, draw.AMBER, draw.RED, "#7a4fb0", "#12879b", draw.GREY)
MOST_LABELLED = 8


def measured_roofs(roofline: Roofline) -> Plot | None:
    """The roof of each type, and the products under that of the device's own."""
    bandwidth, ridges = roofline.memory_gbs, roofline.ridges
    if not (bandwidth and ridges):
        return None
    products = _products(roofline)
    across = [x for trace in products for x in trace["x"]]
    ends = [min([min(ridges.values()) / 5, *across]) / 2, max([*ridges.values(), *across]) * 3]
    traces, texts = [], []
    for i, (dtype, best) in enumerate(roofline.compute.items()):
        x, name = [ends[0], ridges[dtype], ends[1]], f"{dtype}: {rate(best.tflops)} {unit(dtype)}"
        style = {"color": COLORS[i % len(COLORS)], "width": 3 if i == 0 else 1.25}
        if {dtype, "memory"} & roofline.unreliable.keys():
            name, style = f"{name} (unreliable)", style | {"dash": "dot"}
        y = [roof_tflops(each, best.tflops, bandwidth) for each in x]
        traces.append(draw.line(name, x, y, **style))
        texts.append(f"{name}; ridge at {ridges[dtype]:.3g} operations a byte")
    peaks = [best.tflops for best in roofline.compute.values()]
    marks = {"color": draw.INK, "symbol": "triangle-up", "opacity": 1}
    traces += [draw.points("ridge", list(ridges.values()), peaks, texts, **marks), *products]
    units = " or ".join(sorted(set(map(unit, roofline.compute))))
    y_axis = draw.log_axis(units, (y for trace in traces for y in trace["y"]))
    return draw.plot(traces, draw.log_axis("Operations per byte of A, B and C", ends), y_axis)


def _products(roofline: Roofline) -> list[Plot]:
    """The products that were timed or, with none, where typical ones would meet the roof."""
    dtype, ridge = roofline.device.dtype, roofline.ridges.get(roofline.device.dtype)
    if not (ridge and roofline.memory_gbs):
        return []
    spots = [(each.measurement.shape, *_spot(each.measurement)) for each in roofline.shapes]
    if not spots:
        peak = roofline.compute[dtype].tflops
        for shape in typical_shapes(roofline.device):
            most = roof_tflops(x := intensity(shape, dtype), peak, roofline.memory_gbs)
            spots.append((shape, x, most, f"at most {rate(most)} {unit(dtype)}"))
    traces = []
    for name, symbol, own in (
        ("memory-bound", "square", [spot for spot in spots if spot[1] < ridge]),
        ("compute-bound", "circle", [spot for spot in spots if spot[1] >= ridge]),
    ):
        text = [f"{shape}: {x:.3g} operations a byte, {what}" for shape, x, _, what in own]
        x_values, y_values = [spot[1] for spot in own], [spot[2] for spot in own]
        style = {"color": draw.MAGENTA, "size": 9, "opacity": 0.9, "symbol": symbol}
        if not roofline.shapes:
            name, style = f"{name} (not timed)", style | {"symbol": f"{symbol}-open"}
        trace = draw.points(name, x_values, y_values, text, **style)
        if len(spots) <= MOST_LABELLED and len({spot[0].m for spot in spots}) == len(spots):
            trace |= {"mode": "markers+text", "textposition": "bottom right"}
            trace |= {"text": [f"M={spot[0].m}" for spot in own]}
        traces.append(trace)
    return traces


def _spot(measured: Measurement) -> tuple[float, float, str]:
    what = f"{rate(measured.tflops)} {unit(measured.dtype)}"
    return measured_intensity(measured), measured.tflops, what


def size_sweep(roofline: Roofline) -> Plot | None:
    if not roofline.sweep:
        return None
    traces = []
    for i, operator in enumerate(dict.fromkeys(each.operator for each in roofline.sweep)):
        runs = sorted(
            (t.bytes_moved / 2**20, t.gbs) for t in roofline.sweep if t.operator == operator
        )
        text = [f"{operator}: {mib:.4g} MiB, {rate(gbs)} GB/s" for mib, gbs in runs]
        x, y = zip(*runs, strict=True)
        trace = draw.points(operator, x, y, text, color=COLORS[i % len(COLORS)], opacity=1)
        traces.append(trace | {"mode": "lines+markers"})
    sizes = [each.bytes_moved / 2**20 for each in roofline.sweep]
    for name, gbs, dash in (
        ("cache roof", roofline.cache_gbs, "dot"),
        ("memory roof", roofline.memory_gbs, "dash"),
    ):
        if gbs:
            traces.append(draw.line(name, [min(sizes), max(sizes)], [gbs, gbs], dash=dash))
    x_axis = draw.log_axis("MiB moved in one run", sizes)
    return draw.plot(traces, x_axis, draw.axis("GB/s", rangemode="tozero"))
