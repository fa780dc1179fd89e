"""From paired timings to a gain with an interval, and from gains to a choice."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from fleetsearch.commands.advise.records import STAND_INS, Change, TimedProduct
from fleetsearch.commands.advise.workload import ModelSizes
from fleetsearch.records.results import Measurement, combine
from fleetsearch.statistics.intervals import relative_error

# Of the affected products' time. Less is not worth a change, and may not outlast a new driver.
LEAST_GAIN = 0.01
CLEAR_GAIN = 0.05
TIED_SHARE = 0.25  # gains that differ by more than this share of the best are never tied
Preference = Callable[[ModelSizes], tuple[float, ...]]  # the least is preferred


@dataclass
class PairedSamples:
    """One product before and after a change, timed side by side on one card in each replicate."""

    product: TimedProduct
    samples: Mapping[int, tuple[Measurement, Measurement]]

    @property
    def step_s(self) -> float:
        return self.product.step_s

    def operations(self, side: int) -> int:
        """In one step, before the change (0) or after it (1)."""
        measured = next(iter(self.samples.values()))[side]
        return self.product.times * measured.batch * measured.shape.operations

    def ratio(self, replicate: int) -> float:
        before, after = self.samples[replicate]
        return after.seconds / before.seconds


def assess(
    sizes: ModelSizes,
    products: Sequence[PairedSamples],
    step: Sequence[TimedProduct],
    parameters: int | None,
    explain: Callable[[Measurement], str],
    stage: str,
) -> Change | None:
    """What a change gains, from its products' timings. None if no replicate timed them all.

    Only the ratio of after to before is used, since two pairs may have run on different cards.
    """
    replicates = sorted(set.intersection(*(set(each.samples) for each in products)))
    if not replicates:
        return None
    step_s, before_s = (sum(each.step_s for each in some) for some in (step, products))
    samples_s = [sum(each.step_s * each.ratio(r) for each in products) for r in replicates]
    after_s, error = fmean(samples_s), relative_error(samples_s)

    def operations(side: int) -> int:
        return sum(each.operations(side) for each in products)

    def work_kept(product: PairedSamples) -> float:
        """The share of its time that a product keeps if it shrinks at an unchanged rate."""
        return min(1.0, product.operations(1) / product.operations(0))

    def saved_of(tokens: int) -> float:
        own = [each for each in products if each.product.tokens == tokens]
        saved_s = sum(each.step_s * (1 - fmean(map(each.ratio, replicates))) for each in own)
        return saved_s / sum(each.step_s for each in step if each.tokens == tokens)

    gain = (sum(each.step_s * work_kept(each) for each in products) - after_s) / step_s
    half = None if error is None else error * after_s / step_s
    gains_most = max(
        products, key=lambda p: p.step_s * (work_kept(p) - fmean(map(p.ratio, replicates)))
    )
    before, after = (combine([gains_most.samples[r][side] for r in replicates]) for side in (0, 1))
    return Change(
        sizes,
        saved_s=before_s - after_s,
        saved=(before_s - after_s) / step_s,
        gain=gain,
        interval=None if half is None else (gain - half, gain + half),
        affected=before_s / step_s,
        work=operations(1) / operations(0) - 1,
        parameters=parameters,
        tflops_before=operations(0) / before_s / 1e12,
        tflops_after=operations(1) / after_s / 1e12,
        reason_before=explain(before),
        reason_after=explain(after),
        stage=stage,
        saved_by_tokens={
            n: saved_of(n) for n in sorted({p.product.tokens or 0 for p in products}) if n
        },
        timed_as=tuple(
            sorted({p.product.timed_as for p in products if p.product.timed_as in STAND_INS})
        ),
    )


def promising(change: Change, to_beat: float, affected: float) -> bool:
    """Whether a change gains enough to deserve more samples."""
    return change.gain > to_beat + LEAST_GAIN / 2 * affected


def clear(change: Change, to_beat: float, affected: float) -> bool:
    """Whether a change gains so much that a few samples can confirm it."""
    return change.gain > to_beat + CLEAR_GAIN * affected


def convincing(change: Change, to_beat: float, affected: float, exact: bool) -> bool:
    """Whether a change surely gains enough. `exact` timings, a table's, need no interval."""
    least = change.gain if exact else change.interval[0] if change.interval else 0.0
    return least > to_beat + LEAST_GAIN * affected


def choose(changes: Sequence[Change], preference: Preference) -> Change:
    """The preferred change among those that gain about as much as the best."""
    top = max(changes, key=lambda change: change.gain)
    margin = min(LEAST_GAIN * top.affected, TIED_SHARE * abs(top.gain))
    tied = [change for change in changes if change.gain >= top.gain - margin]
    return min(tied, key=lambda change: preference(change.sizes))


def shortlist(changes: Sequence[Change], preference: Preference, count: int) -> list[Change]:
    """The best `count` changes, by `choose`.

    The last place goes to the most preferred change that came near, since it may have had bad luck.
    """
    left, chosen = list(changes), list[Change]()
    while left and len(chosen) < count:
        near = [each for each in left if chosen and each.gain > chosen[0].gain / 2]
        if near and len(chosen) == count - 1:
            chosen.append(min(near, key=lambda change: preference(change.sizes)))
        else:
            chosen.append(choose(left, preference))
        left.remove(chosen[-1])
    return chosen
