"""How strongly to shun each candidate, judging by where trials have failed."""

import numpy as np

from fleetsearch.samplers.effects import Floats
from fleetsearch.samplers.prior import fade
from fleetsearch.samplers.shape_arrays import ShapeArray

REACH = 0.35  # of one outcome, in the logarithm of each side
RECENT = 256  # outcomes that vote when a Hazard is made
WIDEST_ALIGNMENT = 4096
# A limit counts if it explains this share of the failures that the best limit explains, and it
# weighs this power of its share.
LEAST_EXPLAINED, EXPLAINED_POWER = 0.7, 4
NEARBY_PENALTY = 3  # for one failure at a candidate's own place, with no success near


def _traits(shapes: ShapeArray) -> Floats:
    """One row for each quantity in which a device may have an upper limit."""
    m, n, k = sides = np.log(shapes.T)
    faces = np.array([m + n, m + k, n + k])
    sizes = np.concatenate([sides, faces, [m + n + k, np.log(np.exp(faces).sum(axis=0))]])
    largest_power_of_two = shapes & -shapes  # that divides each side
    misalignment = -np.log2(np.minimum(largest_power_of_two, WIDEST_ALIGNMENT)).T
    return np.concatenate([-sizes, sizes, misalignment, shapes.T % 3 != 0])


class Hazard:
    """The risk that each candidate fails.

    The evidence is of two kinds: failures nearby, and a limit beyond which nothing has worked.
    """

    def __init__(self, candidates: ShapeArray) -> None:
        self._places = np.log(candidates) / REACH
        self._traits = _traits(candidates)
        self._failed_near = np.zeros(len(candidates))
        self._worked_near = np.zeros(len(candidates))
        self._limits = np.full(len(self._traits), -np.inf)
        self._failures = np.empty((len(self._traits), 0))

    def learn(self, shapes: ShapeArray, outcomes: Floats) -> None:
        """Take in finished trials, each once."""
        failed = np.isinf(outcomes)
        places = np.log(shapes[-RECENT:]) / REACH
        exponents = places @ self._places.T
        exponents -= 0.5 * (places**2).sum(axis=1, keepdims=True)
        exponents -= 0.5 * (self._places**2).sum(axis=1)
        near = fade(exponents)
        self._failed_near += failed[-RECENT:] @ near
        self._worked_near += ~failed[-RECENT:] @ near
        traits = _traits(shapes)
        self._limits = np.maximum(self._limits, traits[:, ~failed].max(axis=1, initial=-np.inf))
        self._failures = np.hstack([self._failures, traits[:, failed]])[:, -RECENT:]

    def penalty(self) -> Floats:
        """Roughly minus the logarithm of the chance that a candidate runs."""
        explained = (self._failures > self._limits[:, None]).sum(axis=1) * np.isfinite(self._limits)
        beyond = np.zeros(len(self._places))
        for trait in np.flatnonzero(explained > max(1, LEAST_EXPLAINED * explained.max())):
            limit, failures = self._limits[trait], self._failures[trait]
            marks, counts = np.unique(failures[failures > limit], return_counts=True)
            # The true limit lies anywhere between the last success and the first failure.
            heights = np.sqrt(counts.cumsum() * explained[trait])
            steps = np.interp(self._traits[trait], [limit, *marks], [0, *heights])
            beyond = np.maximum(
                beyond, steps * (explained[trait] / explained.max()) ** EXPLAINED_POWER
            )
        return beyond + NEARBY_PENALTY * self._failed_near / (1 + self._worked_near)
