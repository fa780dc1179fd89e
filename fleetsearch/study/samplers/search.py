"""The guided search of one space: expected improvement per device-second."""

import math
from dataclasses import replace

import numpy as np

from fleetsearch.model.shape import Shape
from fleetsearch.study.samplers import stopping
from fleetsearch.study.samplers.axis import Sizes
from fleetsearch.study.samplers.facts import Facts
from fleetsearch.study.samplers.hazard import Hazard
from fleetsearch.study.samplers.history import History, keys
from fleetsearch.study.samplers.posterior import Posterior, Spread, fit_spread
from fleetsearch.study.samplers.prior import Floats, Points, covariance, describe
from fleetsearch.study.samplers.spaces import Space

ROUND = 32

_Z = np.linspace(-8, 8, 321)
_LOG_GAIN = np.log(
    [z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / math.tau**0.5 for z in _Z]
)


class Search:
    def __init__(self, space: Space, facts: Facts, history: History, seed: int) -> None:
        self._space, self._facts, self._history, self._seed = space, facts, history, seed
        self._inside = np.empty(0, dtype=bool)
        self._start = -1
        self._survey: tuple[Facts, Points] | None = None

    def inside(self) -> np.ndarray:
        fresh = self._history.shapes[len(self._inside) :]
        self._inside = np.concatenate([self._inside, self._space.contains(fresh)])
        return self._inside

    def converged(self) -> bool:
        outcomes = self._history.outcomes[self.inside()]
        return stopping.stalled(outcomes) or not len(self._untried(keys(self._history.shapes), 1))

    def _untried(self, taken: np.ndarray, count: int) -> Sizes:
        for batch in self._space.walk():
            batch = batch[~np.isin(keys(batch), taken)]
            if len(batch):
                return batch[:count]
        return np.empty((0, 3), dtype=np.int64)

    def _begin(self, start: int) -> None:
        history, rng = self._history, np.random.default_rng([self._seed, start])
        shapes, outcomes = history.shapes[:start], history.outcomes[:start]
        done = np.flatnonzero(np.isfinite(outcomes))
        ranked = done[np.argsort(-outcomes[done], kind="stable")]
        facts = self._facts
        if len(done):
            best = math.exp(outcomes[ranked[0]])
            if not facts.peak_tflops or not 0.3 < best / facts.peak_tflops < 1.2:
                facts = replace(facts, peak_tflops=2.0 ** math.ceil(math.log2(best)))
        if self._survey is None or self._survey[0] != facts:
            points = describe(self._space.survey(facts, np.random.default_rng(self._seed)), facts)
            self._survey = facts, points[np.argsort(-points.mean)[:16384]]
        self._believed, self._level = facts, math.log(facts.peak_tflops or 1)
        rows = np.concatenate([ranked[:64], rng.permutation(ranked[64:])[:64]])
        seen = describe(shapes[rows], facts)
        spread = (
            fit_spread(covariance(seen, seen), outcomes[rows] - self._level - seen.mean)
            if len(rows) > 4
            else Spread()
        )
        self._rows = [*rows, *np.flatnonzero(np.isnan(outcomes))[-128:]]
        survey = self._survey[1]
        score = (
            survey.mean
            - 0.02 * np.log(survey.trial_s(survey.mean))
            + 0.02 * rng.gumbel(size=len(survey))
        )
        extra = [self._space.scatter(rng, 256)]
        if len(done):
            extra.append(self._space.around(shapes[ranked[:8]], rng, 512))
        pool = survey[np.argsort(-score)[:2048]] + describe(np.concatenate(extra), facts)
        self._keys, first = np.unique(keys(pool.shapes), return_index=True)
        self._pool = pool[first]
        self._taken = np.isin(self._keys, keys(shapes))
        self._jitter = 0.002 * rng.standard_normal(len(first))
        self._posterior = Posterior(describe(shapes[self._rows], facts), self._pool, spread, ROUND)
        self._hazard = Hazard(self._pool.shapes)
        self._start = self._added = start

    def propose(self, reserved: list[Shape]) -> Shape:
        history = self._history
        count = len(history)
        length = min(ROUND, 1 << max(0, count.bit_length() - 2))
        if count - count % length != self._start:
            self._begin(count - count % length)
        for row in range(self._added, count):
            shape = history.shapes[row : row + 1]
            self._posterior.add(describe(shape, self._believed))
            self._taken |= self._keys == keys(shape)
            self._rows.append(row)
        self._added = count
        outcomes = history.outcomes[self._rows]
        mean, sd, seen = self._posterior.predict(outcomes - self._level)
        seen = seen[self.inside()[self._rows] & (outcomes != -np.inf)]
        mean = mean + self._jitter
        if len(seen):
            score = (
                np.log(sd)
                + np.interp((mean - seen.max()) / sd, _Z, _LOG_GAIN)
                - np.log(self._pool.trial_s(mean))
            )
        else:
            score = mean - 0.01 * np.log(self._pool.trial_s(mean))
        failed = history.shapes[history.outcomes == -np.inf][-128:]
        if len(failed):
            score += self._hazard.log_chance(
                history.shapes[self._rows][np.isfinite(outcomes)], failed
            )
        taken = self._taken | np.isin(self._keys, keys(reserved))
        if taken.all():
            left = self._untried(np.concatenate([keys(history.shapes), keys(reserved)]), 1)
            return Shape(*(left[0] if len(left) else self._pool.shapes[np.argmax(mean)]).tolist())
        return Shape(*self._pool.shapes[np.argmax(np.where(taken, -np.inf, score))].tolist())
