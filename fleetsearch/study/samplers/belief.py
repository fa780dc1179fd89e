"""What the results so far say about the device itself: its peak, its SMs and its noise."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fleetsearch.model import waves
from fleetsearch.study.samplers.axis import Sizes
from fleetsearch.study.samplers.effects import WEIGHTS, Floats, switch_of_tile
from fleetsearch.study.samplers.facts import Facts
from fleetsearch.study.samplers.posterior import Spread, fit_spread, gram_matrix, whitener
from fleetsearch.study.samplers.prior import Points, describe

# The model holds this many of the best results and as many others, so its cost is bounded.
KEPT = 72
SM_COUNTS = np.arange(8, 321)
LEAST_FOR_SM_COUNT = 12
TILES = tuple(
    waves.Tile(m, n)
    for m, n in itertools.product((64, 96, 128, 160, 192, 224, 256, 320), repeat=2)
    if m * n <= 256 * 256
)
# Log odds that a count needs against no waves at all, and against the count that was given.
EVIDENCE = 5.0
EVIDENCE_TO_OVERRULE = 9.0


@dataclass(frozen=True)
class Belief:
    facts: Facts
    spread: Spread
    rows: NDArray[np.intp]  # of the history: the results to model, best first


def form_belief(
    given: Facts,
    shapes: Sizes,
    outcomes: Floats,
    inside: NDArray[np.bool_],
    rng: np.random.Generator,
) -> Belief:
    """Results that are not `inside` the space being searched rank last, but still teach."""
    done = np.flatnonzero(np.isfinite(outcomes))
    ranked = done[np.lexsort((-outcomes[done], ~inside[done]))]
    rows = np.concatenate([ranked[:KEPT], rng.permutation(ranked[KEPT:])[:KEPT]])
    if not len(rows):
        return Belief(given, Spread(), rows)
    shapes, outcomes = shapes[rows], outcomes[rows]
    facts = _with_peak(given, shapes, outcomes)
    if len(rows) >= LEAST_FOR_SM_COUNT and not given.tiles:
        facts = replace(facts, sm_count=_likeliest_sm_count(facts, shapes, outcomes))
        facts = replace(facts, found_tile=_likeliest_tile(facts, shapes, outcomes))
    seen = describe(shapes, facts)
    return Belief(facts, fit_spread(gram_matrix(seen, outcomes), outcomes - seen.mean), rows)


def _with_peak(facts: Facts, shapes: Sizes, outcomes: Floats) -> Facts:
    """Replace a peak that is unknown or that the results contradict. Rounding keeps it steady."""
    best = int(np.argmax(outcomes))
    if facts.peak_tflops:
        least = describe(shapes[[best]], facts).mean[0] + math.log(0.25)
        if least < outcomes[best] < math.log(1.3 * facts.peak_tflops):
            return facts
    exponent = np.clip(round(outcomes[best] / math.log(2) + 0.4), -40, 40)
    return replace(facts, peak_tflops=float(2.0**exponent))


def _likeliest_sm_count(facts: Facts, shapes: Sizes, outcomes: Floats) -> int | None:
    counts = np.append(SM_COUNTS, facts.sm_count or 1)
    tiles = facts.tiling[:3]
    fill = np.max([tile.speed * waves.tile_fill(shapes, tile) for tile in tiles], axis=0)
    both = np.max([waves.efficiency(shapes, tile, counts[:, None]) for tile in tiles], axis=0)
    waveless = describe(shapes, replace(facts, sm_count=None))
    log_odds = _log_odds(np.log(both / fill), waveless, outcomes)
    if facts.sm_count:  # a count that was given is more likely a little off than far off
        log_odds -= 4 * np.abs(np.log(counts / facts.sm_count))
    needed = max(log_odds[-1], 0) + EVIDENCE_TO_OVERRULE if facts.sm_count else EVIDENCE
    return int(counts[np.argmax(log_odds)]) if log_odds.max() > needed else facts.sm_count


def _likeliest_tile(facts: Facts, shapes: Sizes, outcomes: Floats) -> waves.Tile | None:
    log_odds = _log_odds(switch_of_tile(shapes, TILES, facts), describe(shapes, facts), outcomes)
    return TILES[np.argmax(log_odds)] if log_odds.max() > EVIDENCE else None


def _log_odds(patterns: Floats, seen: Points, outcomes: Floats) -> Floats:
    """For each row of `patterns`, the log Bayes factor of adding it to the model as an effect."""
    gram, errors = gram_matrix(seen, outcomes), outcomes - seen.mean
    white = whitener(gram, fit_spread(gram, errors))
    patterns = patterns @ white.T
    strength, match = (patterns**2).sum(axis=1), patterns @ (white @ errors)
    mean, variance = WEIGHTS["found tile"].mean, WEIGHTS["found tile"].sd ** 2
    return 0.5 * (
        (match + mean / variance) ** 2 / (strength + 1 / variance)
        - mean**2 / variance
        - np.log1p(variance * strength)
    )
