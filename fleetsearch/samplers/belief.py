"""What the results so far say about the device itself: its peak, its SMs and its noise."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fleetsearch.model import waves
from fleetsearch.samplers.effects import WEIGHTS, Floats, switch_of_tile
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.posterior import Fit
from fleetsearch.samplers.prior import describe
from fleetsearch.samplers.shape_arrays import ShapeArray

# The model holds this many of the best results and as many others, so its cost is bounded.
KEPT = 72
SM_COUNTS = np.arange(8, 321)
LEAST_TO_INFER = 12  # results, before the SM count or a tile is inferred from them
TILES = tuple(
    waves.Tile(m, n)
    for m, n in itertools.product((64, 96, 128, 160, 192, 224, 256, 320), repeat=2)
    if m * n <= 256 * 256
)
# How far the best result may be from a given peak before that peak is disbelieved.
TOO_SLOW, TOO_FAST = math.log(0.25), math.log(1.3)
# The log odds that a tile or an SM count needs, and that a count needs against a given one.
EVIDENCE = 4.0
EVIDENCE_TO_OVERRULE = 5.5
OFF_COUNT_COST = 4  # in log odds, for each e-fold between an SM count and the given one
PEAK_HEADROOM, MOST_PEAK_EXPONENT = 0.4, 40  # of an inferred peak, both in doublings
LIKELIEST_TILES = 3  # that the SM count is inferred with


@dataclass(frozen=True)
class Belief:
    """The device's facts as the results suggest them, and the model's fit under those facts."""

    facts: Facts
    fit: Fit
    rows: NDArray[np.intp]  # of the history: the results to model, best first


def form_belief(
    given: Facts,
    shapes: ShapeArray,
    outcomes: Floats,
    inside: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Belief:
    """Fit the model to the results. Those not `inside` the space rank last, but still count."""
    done = np.flatnonzero(np.isfinite(outcomes))
    ranked = done[np.lexsort((-outcomes[done], ~inside[done]))]
    rows = np.concatenate([ranked[:KEPT], rng.permutation(ranked[KEPT:])[:KEPT]])
    shapes, outcomes = shapes[rows], outcomes[rows]
    facts = _with_peak(given, shapes, outcomes) if len(rows) else given
    inferring = len(rows) >= LEAST_TO_INFER and not given.tiles
    if inferring:
        facts = replace(facts, sm_count=_likeliest_sm_count(facts, shapes, outcomes))
    fit = Fit(describe(shapes, facts), outcomes)
    if inferring:
        log_odds = _log_odds(switch_of_tile(shapes, TILES, facts), fit)
        if log_odds.max() > EVIDENCE:
            facts = replace(facts, found_tile=TILES[np.argmax(log_odds)])
            fit = Fit(describe(shapes, facts), outcomes)
    return Belief(facts, fit, rows)


def _with_peak(facts: Facts, shapes: ShapeArray, outcomes: Floats) -> Facts:
    """The facts, with a new peak if theirs is unknown or contradicts the results.

    The new peak is a power of two, so that it seldom changes.
    """
    best = int(np.argmax(outcomes))
    if facts.peak_tflops:
        above_peak = outcomes[best] - math.log(facts.peak_tflops)
        if above_peak < TOO_FAST and (
            above_peak > TOO_SLOW  # or else the shapes may just be small
            or outcomes[best] - describe(shapes[[best]], facts).mean[0] > TOO_SLOW
        ):
            return facts
    exponent = round(outcomes[best] / math.log(2) + PEAK_HEADROOM)
    exponent = min(max(exponent, -MOST_PEAK_EXPONENT), MOST_PEAK_EXPONENT)
    return replace(facts, peak_tflops=float(2.0**exponent))


def _likeliest_sm_count(facts: Facts, shapes: ShapeArray, outcomes: Floats) -> int | None:
    counts = np.append(SM_COUNTS, facts.sm_count or 1)
    tiles = facts.tiling[:LIKELIEST_TILES]
    fill = np.max([tile.speed * waves.tile_fill(shapes, tile) for tile in tiles], axis=0)
    both = np.max([waves.efficiency(shapes, tile, counts[:, None]) for tile in tiles], axis=0)
    waveless = describe(shapes, replace(facts, sm_count=None))
    log_odds = _log_odds(np.log(both / fill), Fit(waveless, outcomes))
    if facts.sm_count:  # a count that was given is more likely a little off than far off
        log_odds -= OFF_COUNT_COST * np.abs(np.log(counts / facts.sm_count))
    needed = max(log_odds[-1], 0) + EVIDENCE_TO_OVERRULE if facts.sm_count else EVIDENCE
    return int(counts[np.argmax(log_odds)]) if log_odds.max() > needed else facts.sm_count


def _log_odds(patterns: Floats, fit: Fit) -> Floats:
    """For each row of `patterns`, the log Bayes factor of adding it to the model as an effect."""
    patterns = patterns @ fit.whitening.T
    strength, match = (patterns**2).sum(axis=1), patterns @ (fit.whitening @ fit.errors)
    mean, variance = WEIGHTS["found tile"].mean, WEIGHTS["found tile"].sd ** 2
    return 0.5 * (
        (match + mean / variance) ** 2 / (strength + 1 / variance)
        - mean**2 / variance
        - np.log1p(variance * strength)
    )
