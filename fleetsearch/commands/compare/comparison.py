"""Setting two sides' timings of the same products beside each other."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fleetsearch.commands.compare import statistics
from fleetsearch.commands.compare.sides import ComparedRun, Labels, Timing
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape

Key = tuple[Shape, int, tuple[str, ...]]
_OF_THE_PRODUCT = "dtype", "layout"
_CAVEATS = {"cpu": "a CPU's, not a GPU's", "replay": "replayed, not measured"}


@dataclass(frozen=True)
class RateChange:
    """One product's rate in A and in B. A label is empty where it is unknown or differs."""

    shape: Shape
    batch: int
    dtype: str
    layout: str
    backend: str
    model: str
    timing: str
    a_tflops: float
    b_tflops: float | None
    ratio: float | None


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns."""

    a: str
    b: str
    products: int  # that both timed
    only_a: int
    only_b: int
    ratio: float  # B's rate over A's: the geometric mean over those products
    interval: tuple[float, float] | None  # 95%
    regressions: list[RateChange]  # beyond the noise, worst first
    improvements: list[RateChange]  # best first
    lost: list[RateChange]  # A timed them, and B tried and could not
    differences: dict[str, tuple[str, str]]  # in the device, backend and versions: A's and B's
    notes: list[str]
    fail_below: float | None
    passed: bool  # False only with `fail_below`


def compared(a: ComparedRun, b: ComparedRun, fail_below: float | None) -> Comparison:
    matched = [label for label in Labels._fields if _must_match(label, a, b)]
    (ours, _), (theirs, failed) = _by_product(a, matched), _by_product(b, matched)
    if not (shared := [key for key in ours if key in theirs]):
        raise InputError(_nothing_shared(a, b, matched))
    times = [_times([side[key] for key in shared]) for side in (ours, theirs)]
    ratio, interval = statistics.whole(*times)
    real = [shared[i] for i in np.flatnonzero(statistics.real_changes(*times))]
    changes = [_change(ours[key], theirs[key]) for key in real]
    changes.sort(key=lambda each: each.ratio or 0)
    lost = [_change(ours[key], failed[key]) for key in failed if key in ours and key not in theirs]
    return Comparison(
        a.name,
        b.name,
        products=len(shared),
        only_a=len(ours) - len(shared) - len(lost),
        only_b=len(theirs) - len(shared),
        ratio=ratio,
        interval=interval,
        regressions=[each for each in changes if (each.ratio or 0) < 1],
        improvements=[each for each in reversed(changes) if (each.ratio or 0) > 1],
        lost=lost,
        differences=_differences(a, b),
        notes=[*a.notes, *b.notes, *_notes(a, b, *times)],
        fail_below=fail_below,
        passed=fail_below is None or (ratio >= fail_below and not lost),
    )


def _must_match(label: str, a: ComparedRun, b: ComparedRun) -> bool:
    """Whether two rows must agree in this label to be compared.

    If each side has one backend or model, those are what the user is comparing, and may differ.
    """
    ours, theirs = a.values(label), b.values(label)
    if ours[1:] or theirs[1:]:
        if not (ours and theirs):
            silent, other = (b, a) if ours else (a, b)
            several = f"{other.name} has {', '.join(ours or theirs)}"
            raise InputError(f"{silent.name} has no column {label}, and {several}: add one")
        return True
    if label == "timing":
        return {*ours, *theirs} == {"burst", "sustained"}
    return label in _OF_THE_PRODUCT and bool(ours and theirs)


def _by_product(
    side: ComparedRun, matched: Sequence[str]
) -> tuple[dict[Key, Timing], dict[Key, Timing]]:
    """A side's products that have a time, and those that were tried and have none."""
    labels = cache(lambda each: tuple(getattr(each, name) for name in matched))
    timed: defaultdict[Key, list[Timing]] = defaultdict(list)
    failed = {}
    timings = side.values("timing") or [""]
    for each in side.timings:
        if each.seconds:
            timed[each.shape, each.batch, labels(each.labels)].append(each)
        else:  # such a row does not say how it was to be timed
            for timing in timings:
                failed[each.shape, each.batch, labels(each.labels._replace(timing=timing))] = each
    return {key: _pooled(same) for key, same in timed.items()}, failed


def _pooled(same: Sequence[Timing]) -> Timing:
    if len(same) == 1:
        return same[0]
    seconds, error = statistics.pooled([each.seconds or 0.0 for each in same])
    return same[0]._replace(seconds=seconds, error=error, samples=len(same))


def _times(timings: Sequence[Timing]) -> statistics.Times:
    columns = np.array([(each.seconds, each.error, each.samples) for each in timings], float)
    return statistics.Times(*columns.T)


def _change(a: Timing, b: Timing) -> RateChange:
    assert a.seconds
    pairs = zip(a.labels, b.labels, strict=True)
    labels = Labels(*("" if x and y and x != y else x or y for x, y in pairs))
    before = a.batch * a.shape.tflops(a.seconds)
    ratio = a.seconds / b.seconds if b.seconds else None
    return RateChange(a.shape, a.batch, *labels, before, ratio and before * ratio, ratio)


def _differences(a: ComparedRun, b: ComparedRun) -> dict[str, tuple[str, str]]:
    """How the two runs' set-ups differ, in what both of them record."""
    found = {label: (a.values(label), b.values(label)) for label in ("model", "backend", "timing")}
    for name in sorted(a.versions.keys() & b.versions.keys()):
        found[name] = sorted(a.versions[name]), sorted(b.versions[name])
    return {n: (", ".join(x), ", ".join(y)) for n, (x, y) in found.items() if x and y and x != y}


def _notes(
    a: ComparedRun, b: ComparedRun, a_times: statistics.Times, b_times: statistics.Times
) -> list[str]:
    notes = []
    if a.versions and b.versions and not _differences(a, b):
        notes.append("The device model, the backend and the recorded versions are the same.")
    for side, other in (a, b), (b, a):
        kinds = sorted(side.device_kinds & _CAVEATS.keys())
        notes += [f"The figures of {side.name} are {_CAVEATS[kind]}." for kind in kinds]
        if not side.versions:
            notes.append(f"{side.name} records no versions.")
        for name, versions in sorted(side.versions.items()):
            if len(versions) > 1 and name in ("driver", "cublas"):
                notes.append(f"{side.name} has figures of {name} {' and '.join(sorted(versions))}.")
        for label in _OF_THE_PRODUCT:
            if (values := other.values(label)) and not side.values(label):
                notes.append(f"{side.name} names no {label}, and is taken to be {values[0]}.")
    if unjudged := np.count_nonzero(~statistics.judged(a_times, b_times)):
        notes.append(
            f"With no interval, the noise of {unjudged} of the products is unknown, so they "
            "cannot be listed as regressions: measure with --repeats 5."
        )
    elif np.isnan(a_times.errors + b_times.errors).any():
        notes.append(
            "Where a time has no interval, only a change far beyond the other products' is listed."
        )
    return notes


def _nothing_shared(a: ComparedRun, b: ComparedRun, matched: Sequence[str]) -> str:
    problem = f"{a.name} and {b.name} have timed no product alike"
    for label in matched:
        ours, theirs = a.values(label), b.values(label)
        if not set(ours) & set(theirs):
            return f"{problem}: their {label} is {', '.join(ours)} and {', '.join(theirs)}"
    return f"{problem}: run `fleetsearch measure --shapes` on one, and compare with that"
