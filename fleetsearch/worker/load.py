"""The job that loads a card: short windows, with the output's bits compared after each."""

import time
from collections import Counter
from dataclasses import replace

from fleetsearch.records.audit import Load
from fleetsearch.records.results import Gemm, Window
from fleetsearch.worker.check import check_product
from fleetsearch.worker.session import Session
from fleetsearch.worker.timing import Timer
from fleetsearch.worker.work import check_possible

WINDOW_S = 0.05  # between checksums, which together with the poison take about a millisecond
LEAD_IN_SHARE, MOST_LEAD_IN = 0.2, 6  # of the windows: a card that has just rested is faster
MOST_DIGESTS = 8


def load(session: Session, gemm: Gemm, seconds: float, peak_tflops: float | None = None) -> Load:
    """Keep the device busy with one product for `seconds`, or with none run it once."""
    session.require_open([gemm])
    backend, device = session.open(gemm.backend, gemm.dtype)
    backend.autotune = False  # so that like cards run the same kernel, and give the same bits
    try:
        timer = session.timer(gemm)
        result = _steady(timer, seconds) if seconds else _one_run(timer)
    finally:
        backend.autotune = True
    check_possible(result.measurement, device, peak_tflops)
    return replace(result, measurement=replace(result.measurement, health=session.health()))


def _one_run(timer: Timer) -> Load:
    began_s = time.monotonic()
    result = timer.quick()
    lasted_s = max(time.monotonic() - began_s, 1e-6)
    return Load(result, windows=(Window(result.seconds, lasted_s, result.reading),))


def _steady(timer: Timer, seconds: float) -> Load:
    digests: Counter[str] = Counter()
    _tally(timer, digests)
    windows: list[Window] = []
    window_s, spent_s = min(WINDOW_S, seconds / 2), 0.0
    while spent_s + window_s / 2 < seconds or len(windows) < 2:
        timer.product.poison()  # or a run that wrote nothing would repeat the right bits
        windows.append(timer.window(window_s))
        spent_s += windows[-1].total_s
        _tally(timer, digests)
    lead_in = min(int(LEAD_IN_SHARE * len(windows)), MOST_LEAD_IN)
    result = timer.summarise(windows[lead_in:])
    return Load(result, dict(digests), timer.product.sets, tuple(windows), lead_in)


def _tally(timer: Timer, digests: Counter[str]) -> None:
    """Count the output's digest. New bits are checked too, so NaN cannot pass for rounding."""
    if (bits := timer.digest()) is None:
        return
    digest = f"{bits:x}"
    if digests and digest not in digests:
        check_product(timer.product, timer.gemm, timer.device.dtype)
        if len(digests) >= MOST_DIGESTS:
            digest = next(reversed(digests))
    digests[digest] += 1
