"""What catches a fleet that is slow all over: floors, the power limit and the clock."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fleetsearch.commands.audit.verdicts.evidence import (
    Reason,
    Standards,
    copy_rates,
    gemm_rates,
    is_slice,
)
from fleetsearch.commands.audit.verdicts.peers import confirmed
from fleetsearch.hardware.clocks import ClockState, low_clock
from fleetsearch.hardware.peaks import (
    FormFactor,
    bandwidth_gbs,
    datasheet_tflops,
    floor_tflops,
    form_factor,
)
from fleetsearch.hardware.workloads import streaming_bytes
from fleetsearch.records.audit import CardAudit, Grade
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.reading import Reading, Throttle
from fleetsearch.records.study import unit
from fleetsearch.records.text import rate

# For a model with no floor. cuBLAS sustains 55 to 75% of the peak on a card with ample power.
FAR_BELOW_PEAK, BELOW_PEAK = 0.40, 0.50
# These have too little power to hold their clocks, and the two limits shrink in proportion.
_POWER_BOUND: dict[FormFactor | None, float] = {FormFactor.CARD: 0.75, FormFactor.LOW_POWER: 0.55}
LARGE_SIDE, LARGE_OUTPUT = 2048, 2**25  # enough tiles that a partial last wave hardly counts
ALIGNED = 64  # every library has fast kernels for sides that are multiples of this
SLOW_COPY, LARGE_COPY_BYTES = 0.5, 2**27  # an H200 copies at 86% of its datasheet's bandwidth
LOW_LIMIT, VERY_LOW_LIMIT = 0.95, 0.90  # of the default power limit
VERY_LOW_SHARED_LIMIT = 0.70  # a superchip's GPU gives up power to its CPU
OFTEN_CAPPED = 0.25  # of the windows


def floors(cards: Sequence[CardAudit], backend: str, standards: Standards) -> Iterator[Reason]:
    """Findings on like cards that need no peer: the rate, the power limit and the clock."""
    rates, device = gemm_rates(cards), cards[0].device
    # Whoever caps their cards on purpose states the rate that they expect in place of ours.
    slow: Grade = "warn" if standards.min_tflops else "fail"
    for card in cards:
        yield from _power_limit(card, slow)
    judged = bool(standards.min_tflops or standards.earlier(device))
    form, floor = form_factor(device), floor_tflops(device)
    peak = standards.peak or (datasheet_tflops(device) if form else None)
    scale, unjudged = _POWER_BOUND.get(form, 1.0), False
    for card, own in rates.items():
        tflops = confirmed(own)
        figure = f"the rate, {rate(tflops)} {unit(device.dtype)},"
        if standards.min_tflops and tflops < standards.min_tflops:
            text = f"{figure} is below {standards.min_tflops:g}"
            yield Reason(card, "rate_below_minimum", "fail", text)
        yield from _clock(card, slow)
        proven = _nears_the_peak(card, backend)
        if proven and floor and not standards.peak:
            if tflops < floor:
                text = f"{figure} is below {floor:.0f}, which a healthy card of its model exceeds"
                yield Reason(card, "rate_below_floor", slow, text)
        elif peak and (proven or standards.peak):
            yield from _against_peak(card, tflops / peak, scale)
        elif not judged:
            unjudged = True
            if peak and tflops / peak < FAR_BELOW_PEAK * scale:
                text = f"the rate is {tflops / peak:.0%} of the model's peak, which may be the "
                text += "backend's or the shapes' doing: give --min-tflops or --baseline"
                yield Reason(card, "rate_unproven", "warn" if len(rates) > 1 else "untested", text)
    if unjudged:
        how = "was judged only between cards" if len(rates) > 1 else "was not judged"
        text = f"Speed {how} on {device.model}: no floor is known for this work on it"
        yield Reason(None, "speed_not_judged", "pass", f"{text}; give --min-tflops or --baseline")
    yield from _copies(cards)


def _nears_the_peak(card: CardAudit, backend: str) -> bool:
    """Whether a healthy card is sure to come near its peak on this work.

    That takes large 16-bit products, on a vendor's kernel or one as fast.
    """
    starts = traits_of(backend).fast_kernels
    fast = bool(starts) and all(kernel.startswith(starts) for kernel in card.kernels)
    large = all(
        shape.m * shape.n >= LARGE_OUTPUT
        and all(s >= LARGE_SIDE and s % ALIGNED == 0 for s in shape)
        for shape in (series.shape for series in card.timeline)
    )
    return fast and large and card.device.dtype in ("bf16", "fp16") and not is_slice(card.device)


def _against_peak(card: CardAudit, share: float, scale: float) -> Iterator[Reason]:
    if share < BELOW_PEAK * scale:
        grade: Grade = "fail" if share < FAR_BELOW_PEAK * scale else "warn"
        text = f"the rate is {share:.0%} of the model's peak"
        yield Reason(card, "rate_below_floor", grade, text)


def _copies(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    device = cards[0].device
    if not (peak := bandwidth_gbs(device)) or not form_factor(device) or is_slice(device):
        return
    for card, own in copy_rates(cards).items():
        share = confirmed(own) / peak
        if share < SLOW_COPY and streaming_bytes(card.device) >= LARGE_COPY_BYTES:
            text = f"the memory bandwidth is {share:.0%} of the model's {peak:.0f} GB/s"
            yield Reason(card, "bandwidth_below_floor", "fail", text)


def _power_limit(card: CardAudit, slow: Grade) -> Iterator[Reason]:
    limits = [
        (each.power_limit_w, each.default_power_limit_w)
        for each in (card.history, card.history_after)
        if each and each.power_limit_w and each.default_power_limit_w
    ]
    limit_w, default_w = min(limits, default=(1.0, 1.0))
    if limit_w < LOW_LIMIT * default_w:
        superchip = re.search(r"\bG[HB]\d+\b", card.device.model)
        very_low = limit_w < (VERY_LOW_SHARED_LIMIT if superchip else VERY_LOW_LIMIT) * default_w
        text = f"its power limit is {limit_w:.0f} W, where the default is {default_w:.0f} W"
        yield Reason(card, "power_limit_low", slow if very_low else "warn", text)


def _clock(card: CardAudit, slow: Grade) -> Iterator[Reason]:
    if not (low := low_clock(_usual_reading(card), card.device, sustained=True)):
        return
    text = f"slow clock: {low.mhz:.0f} MHz, {low.share:.0%} of its maximum"
    if low.healthy:
        yield Reason(card, "clock_low", "pass", f"{text}, at the power cap")
    elif low.state is ClockState.SLOW and card.reading.throttle is None:
        yield Reason(card, "clock_low", "warn", text)  # it may be at a power cap that is not shown
    else:
        yield Reason(card, "clock_low", slow, text)


def _usual_reading(card: CardAudit) -> Reading:
    """The load's reading, which shows the power cap only if the card often met it."""
    capped = sum(each.windows for each in card.throttling if each.bit == Throttle.POWER_CAP)
    often = capped > OFTEN_CAPPED * card.windows
    return replace(card.reading, throttle=Throttle.POWER_CAP if often else 0)
