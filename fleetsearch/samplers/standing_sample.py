"""A standing sample of a space, from which each round takes its most promising shapes."""

import numpy as np

from fleetsearch.samplers.candidates import Candidates
from fleetsearch.samplers.effects import Floats
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.posterior import Fit
from fleetsearch.samplers.prior import describe, shortlist

SIZE = 12_288
OPTIMISM = 1.5  # standard deviations
SMOOTH_ERROR_SD = 0.04  # stands for the part of the model that is not linear


class StandingSample:
    """Many shapes of a space as the model sees them, kept until the facts change."""

    def __init__(self, candidates: Candidates, facts: Facts, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.facts = facts
        self.points = describe(shortlist(candidates.survey(facts, rng), facts, rng, SIZE), facts)

    def upper_bounds(self, fit: Fit) -> Floats:
        """An optimistic log rate for each shape, from the linear part of the model alone."""
        if not len(fit.seen):
            return self.points.mean
        noise = SMOOTH_ERROR_SD**2 + fit.scatter / fit.scale + fit.distrust
        weighted, effects = fit.seen.effects.T / noise, self.points.effects
        doubt = np.linalg.inv(np.eye(len(weighted)) + weighted @ fit.seen.effects)
        mean = self.points.mean + effects @ (doubt @ weighted @ fit.errors)
        variance = fit.scale * np.einsum("ij,ij->i", effects @ doubt, effects)
        return mean + OPTIMISM * np.sqrt(variance)
