"""A standing sample of a space, from which each round takes its most promising shapes."""

import numpy as np

from fleetsearch.study.samplers.effects import Floats
from fleetsearch.study.samplers.facts import Facts
from fleetsearch.study.samplers.posterior import Spread, distrust
from fleetsearch.study.samplers.prior import Points, describe, shortlist
from fleetsearch.study.samplers.spaces import Space

SIZE = 12_288
OPTIMISM = 1.5  # standard deviations
SMOOTH_ERROR_SD = 0.04  # stands for the part of the model that is not linear


class Survey:
    def __init__(self, space: Space, facts: Facts, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.facts = facts
        self.points = describe(shortlist(space.survey(facts, rng), facts, rng, SIZE), facts)

    def hopes(self, seen: Points, outcomes: Floats, spread: Spread) -> Floats:
        """An optimistic log rate for each shape, from the linear part of the model alone."""
        noise = SMOOTH_ERROR_SD**2 + spread.scatter / spread.scale + distrust(outcomes)
        effects = seen.effects.T / noise
        doubt = np.linalg.inv(np.eye(len(effects)) + effects @ seen.effects)
        weights = doubt @ effects @ (outcomes - seen.mean)
        hopes = self.points.mean + self.points.effects @ weights
        if len(seen):
            variance = np.einsum("ij,ij->i", self.points.effects @ doubt, self.points.effects)
            hopes += OPTIMISM * np.sqrt(spread.scale * variance)
        return hopes
