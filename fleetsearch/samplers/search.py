"""The guided search of one space.

A round depends only on the seed and on the trials before its start. That bounds the cost of a
proposal, and lets a resumed search rebuild one round and go on as if it had never stopped.
"""

import numpy as np
from numpy.typing import NDArray

from fleetsearch.records.shape import Shape
from fleetsearch.samplers import stopping
from fleetsearch.samplers.belief import Belief, form_belief
from fleetsearch.samplers.candidates import Candidates
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.hazard import Hazard
from fleetsearch.samplers.history import TrialHistory
from fleetsearch.samplers.prior import Points, describe
from fleetsearch.samplers.proposals import Proposals, round_start
from fleetsearch.samplers.shape_arrays import ShapeArray, among, keys
from fleetsearch.samplers.standing_sample import StandingSample

# A round's pool: the survey's most hopeful shapes, neighbours of the leaders, and random ones.
PROMISING, NEIGHBOURS, RANDOM = 1280, 384, 192
LEADERS = 8
HAZARD_WEIGHT = 2  # so that shapes which are likely to fail seldom enter the pool
LOTTERY = 0.015  # in log rate: how far luck moves a shape up or down the survey's ranking


class GuidedSearch:
    """Proposes the shapes of one space, round after round."""

    def __init__(
        self, candidates: Candidates, facts: Facts, history: TrialHistory, seed: int
    ) -> None:
        self._candidates, self._space = candidates, candidates.space
        self._facts, self._history, self._seed = facts, history, seed
        self._inside = np.empty(0, dtype=bool)
        self._survey: StandingSample | None = None
        self._round: Proposals | None = None

    def propose(self, reserved: list[Shape]) -> Shape:
        """The next shape. `reserved` are promised to trials that the history does not hold yet."""
        start = round_start(len(self._history))
        if self._round is None or self._round.start != start:
            self._round = self._begin(start)
        score, mean = self._round.scores(self._rows_inside(), keys(reserved))
        pool = self._round.pool.shapes
        if score.max() > -np.inf:
            return Shape(*pool[np.argmax(score)].tolist())
        left = self._untried(np.append(keys(self._history.shapes), keys(reserved)))
        return Shape(*(left[0] if len(left) else self._repeat(pool, mean)).tolist())

    def converged(self) -> bool:
        if stopping.stalled(self._history.outcomes[self._rows_inside()]):
            return True
        if self._round is not None and self._round.has_untried():
            return False
        return not len(self._untried(keys(self._history.shapes)))

    def _rows_inside(self) -> NDArray[np.bool_]:
        fresh = self._history.shapes[len(self._inside) :]
        if len(fresh):
            self._inside = np.append(self._inside, self._space.contains(fresh))
        return self._inside

    def _untried(self, taken: NDArray[np.uint64]) -> ShapeArray:
        """Some shapes that are not taken; none only if there are none."""
        ordered = np.sort(taken)
        for batch in self._space.batches():
            left = batch[~among(keys(batch), ordered)]
            if len(left):
                return left[:RANDOM]
        return np.empty((0, 3), dtype=np.int64)

    def _repeat(self, pool: ShapeArray, mean: NDArray[np.float64]) -> ShapeArray:
        """One of the best shapes, each in turn, for when everything has been tried."""
        failed = keys(self._history.shapes[np.isinf(self._history.outcomes)])
        works = ~np.isin(keys(pool), failed)
        best = np.lexsort((-mean, ~works))[: np.clip(works.sum(), 1, LEADERS)]
        return pool[best[len(self._history) % len(best)]]

    def _begin(self, start: int) -> Proposals:
        rng = np.random.default_rng([self._seed, start])
        shapes, outcomes = self._history.shapes[:start], self._history.outcomes[:start]
        inside = self._rows_inside()
        belief = form_belief(self._facts, shapes, outcomes, inside, rng)
        leaders = shapes[belief.rows[inside[belief.rows]][:LEADERS]]
        others = [self._candidates.scatter(rng, RANDOM)]
        if len(leaders):
            others += [leaders, self._candidates.around(leaders, rng, NEIGHBOURS)]
        pool = self._promising(belief, start, rng)
        if len(pool) < RANDOM:  # the survey is used up, or next to nothing fits the memory
            others += [self._untried(keys(shapes)), next(self._space.batches())[:1]]
        pool += describe(np.concatenate(others), belief.facts)
        distinct = np.unique(keys(pool.shapes), return_index=True)[1]
        return Proposals(self._history, start, belief, pool[distinct], rng)

    def _promising(self, belief: Belief, start: int, rng: np.random.Generator) -> Points:
        if self._survey is None or self._survey.facts != belief.facts:
            self._survey = StandingSample(self._candidates, belief.facts, self._seed)
        points = self._survey.points
        shapes, outcomes = self._history.shapes[:start], self._history.outcomes[:start]
        upper_bounds = self._survey.upper_bounds(belief.fit)
        score = (
            upper_bounds / LOTTERY + rng.gumbel(size=len(points)) - points.log_trial_s(upper_bounds)
        )
        if np.isinf(outcomes).any():
            hazard, finished = Hazard(points.shapes), ~np.isnan(outcomes)
            hazard.learn(shapes[finished], outcomes[finished])
            score -= HAZARD_WEIGHT * hazard.penalty()
        untried = np.flatnonzero(~among(keys(points.shapes), np.sort(keys(shapes))))
        return points[untried[np.argsort(-score[untried])[:PROMISING]]]
