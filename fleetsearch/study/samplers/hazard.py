"""How likely each candidate is to run at all, judging by where trials have failed."""

import numpy as np

from fleetsearch.study.samplers.axis import Sizes
from fleetsearch.study.samplers.prior import Floats, closeness

REACH = 0.35  # of one failure, in log size


def _traits(shapes: Sizes) -> Floats:
    """Quantities in which a limit may lie, one a row, each signed both ways where that can be."""
    m, n, k = sides = np.log(shapes.T)
    sizes = np.array(
        [
            m,
            n,
            k,
            m + n,
            m + k,
            n + k,
            m + n + k,
            np.log(np.exp(m + n) + np.exp(m + k) + np.exp(n + k)),
        ]
    )
    powers_of_two = np.log2(np.minimum(shapes & -shapes, 256)).T
    return np.concatenate([sizes, -sides, -powers_of_two, shapes.T % 3 != 0])


class Hazard:
    def __init__(self, pool: Sizes) -> None:
        self._places = np.log(pool) / REACH
        self._traits = _traits(pool)

    def log_chance(self, worked: Sizes, failed: Sizes) -> Floats:
        near_failed = closeness(np.log(failed) / REACH, self._places).sum(axis=0)
        near_worked = closeness(np.log(worked) / REACH, self._places).sum(axis=0)
        risk = 2 * near_failed / (1 + near_worked)
        limits = _traits(worked).max(axis=1, initial=-np.inf)
        beyond = np.zeros(len(risk))
        for pool, failures, limit in zip(self._traits, _traits(failed), limits, strict=True):
            past = np.sort(failures[failures > limit])
            if len(past) > 1:
                beyond = np.maximum(beyond, np.searchsorted(past, pool, side="right"))
        return -risk - beyond
