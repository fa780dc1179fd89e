"""A run of proposals that share one belief and one pool of candidates."""

import math

import numpy as np
from numpy.typing import NDArray

from fleetsearch.samplers.belief import Belief
from fleetsearch.samplers.effects import Floats
from fleetsearch.samplers.hazard import Hazard
from fleetsearch.samplers.history import TrialHistory
from fleetsearch.samplers.posterior import Posterior
from fleetsearch.samplers.prior import Points, describe
from fleetsearch.samplers.shape_arrays import among, keys

LONGEST_ROUND = 32
MODELLED_IN_FLIGHT = 128
FAILURES_TO_SWEEP = 3
COST_POWER = 0.5  # at 1, a slow device spends many short trials to save a few seconds
# Before any result, in log rate: the worth of an e-fold shorter trial, and of a unit of score.
FIRST_COST, FIRST_UNIT = 0.01, 0.02

LARGE_TURNS, DEEP_TURNS = (16, 32, 48), (24, 40)  # by the number of trials so far
LONGEST_FAR_OUT_S = 0.004  # those turns leave out products that are expected to take longer
FAR_OUT = 1.0  # and shapes whose log size is more than this below the largest that is left
JITTER_SD = 0.002  # in log rate: it lets the seed break near-ties
GOLDEN_STEP = 0.618
# A table of log E[max(X, 0)] for a normal X of mean z and standard deviation 1.
_Z = np.linspace(-8, 8, 321)
_LOG_GAIN = np.log(
    [z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z]
)


def round_start(trials: int) -> int:
    """The first trial of the round that this trial is in: 0, 1, 2, 3, 4, 6, 8, 12, 16, 24..."""
    return trials - trials % min(LONGEST_ROUND, 1 << max(0, trials.bit_length() - 2))


def log_expected_gain(lead: Floats, sd: Floats) -> Floats:
    """log E[max(X, 0)] for a normal X with mean `lead`."""
    z = lead / sd
    above, below = np.maximum(z / _Z[-1], 1), np.minimum(z - _Z[0], 0)
    return np.log(sd * above) + np.interp(z, _Z, _LOG_GAIN) - _Z[0] * below


class Proposals:
    """One round: it scores a fixed pool by expected improvement for each second of trial."""

    def __init__(
        self,
        history: TrialHistory,
        start: int,
        belief: Belief,
        pool: Points,
        rng: np.random.Generator,
    ) -> None:
        self.start, self.pool = start, pool
        self._history, self._facts = history, belief.facts
        self._keys = keys(pool.shapes)
        self._taken = among(self._keys, np.sort(keys(history.shapes[:start])))
        self._jitter = JITTER_SD * rng.standard_normal(len(pool))
        in_flight = np.flatnonzero(np.isnan(history.outcomes[:start]))[-MODELLED_IN_FLIGHT:]
        self._rows = np.append(belief.rows, in_flight)
        self._posterior = Posterior(belief.fit, pool, len(in_flight) + LONGEST_ROUND)
        if len(in_flight):
            points = describe(history.shapes[in_flight], belief.facts)
            for i in range(len(points)):
                self._posterior.add(points[i : i + 1])
        self._read = start
        self._hazard: Hazard | None = None
        self._judged = np.zeros(start + LONGEST_ROUND, dtype=bool)

    def has_untried(self) -> bool:
        """True if the pool surely holds a shape that the history lacks."""
        return bool((~self._taken).sum() > len(self._history) - self._read)

    def scores(
        self, inside: NDArray[np.bool_], reserved: NDArray[np.uint64]
    ) -> tuple[Floats, Floats]:
        """For each candidate, log expected gain per second (-inf if taken) and expected log rate.

        `inside` marks the history's rows that lie in the space: only they set the rate to beat.
        """
        self._read_new_rows()
        outcomes = self._history.outcomes[self._rows]
        mean, sd, seen = self._posterior.predict(outcomes)
        mean += self._jitter
        rivals = seen[inside[self._rows] & ~np.isinf(outcomes)]
        cost = self.pool.log_trial_s(mean)
        if self._history.failed == self._history.finished >= FAILURES_TO_SWEEP:
            # Nothing works where the prior points, so visit every scale in golden-ratio steps.
            volume = self.pool.places[:, :3].sum(axis=1)
            target = volume.min() + np.ptp(volume) * (self._read * GOLDEN_STEP % 1)
            score = mean - np.abs(volume - target)
        elif len(rivals):
            score = log_expected_gain(mean - rivals.max(), sd) - COST_POWER * cost
        else:
            score = (mean - FIRST_COST * cost) / FIRST_UNIT
        score -= self._penalty()
        score[self._taken | among(self._keys, np.sort(reserved))] = -np.inf
        return self._far_out(score, mean), mean

    def _far_out(self, score: Floats, mean: Floats) -> Floats:
        """The scores, limited on a few turns to the largest or the deepest shapes.

        The prior expects long products to lose clock. Without these turns, the search would seldom
        find out that a card has the power to run them at full speed.
        """
        places = self.pool.places
        if self._read in LARGE_TURNS:
            size = places[:, :3].sum(axis=1)
        elif self._read in DEEP_TURNS:
            size = places[:, 2]
        else:
            return score
        size = np.where(self.pool.product_s(mean) <= LONGEST_FAR_OUT_S, size, -np.inf)
        limited = np.where(size > size.max() - FAR_OUT, score, -np.inf)
        return limited if np.isfinite(limited).any() else score

    def _read_new_rows(self) -> None:
        for row in range(self._read, len(self._history)):
            shape = self._history.shapes[row : row + 1]
            match = self._keys == keys(shape)
            self._taken |= match
            self._posterior.add(self.pool[match] if match.any() else describe(shape, self._facts))
            self._rows = np.append(self._rows, row)
        self._read = len(self._history)

    def _penalty(self) -> Floats | float:
        shapes, outcomes = self._history.shapes, self._history.outcomes
        if not self._history.failed:
            return 0.0
        self._hazard = self._hazard or Hazard(self.pool.shapes)
        fresh = np.flatnonzero(~np.isnan(outcomes) & ~self._judged[: len(outcomes)])
        self._judged[fresh] = True
        self._hazard.learn(shapes[fresh], outcomes[fresh])
        return self._hazard.penalty()
