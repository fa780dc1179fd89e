"""The shapes of a study and their outcomes, as arrays that grow with it."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from optuna.trial import FrozenTrial, TrialState

from fleetsearch.records.shape import Shape
from fleetsearch.samplers.sides import Sizes, is_size

_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 1], dtype=np.uint64)


def keys(shapes: ArrayLike) -> NDArray[np.uint64]:
    """One 64-bit hash a shape, since NumPy's set operations are slow on rows."""
    return np.asarray(shapes, dtype=np.uint64).reshape(-1, 3) @ _MIXERS


def among(wanted: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which of the wanted keys are among the ascending ones."""
    if not len(ordered):
        return np.zeros(len(wanted), dtype=bool)
    return ordered.take(np.searchsorted(ordered, wanted), mode="clip") == wanted


class TrialHistory:
    """One row a trial, in the order in which their shapes became known."""

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}  # by trial number
        self._shapes = np.empty((256, 3), dtype=np.int64)
        self._outcomes = np.empty(256)
        self.finished = self.failed = 0

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, trial_number: int) -> bool:
        return trial_number in self._rows

    @property
    def shapes(self) -> Sizes:
        return self._shapes[: len(self)]

    @property
    def outcomes(self) -> NDArray[np.float64]:
        """The logarithm of the rate; NaN for a trial in flight, -inf for one that failed."""
        return self._outcomes[: len(self)]

    def notice(self, trial: FrozenTrial) -> None:
        if trial.number not in self._rows and not self._add(trial):
            return
        if trial.state.is_finished():
            rate = trial.value if trial.state == TrialState.COMPLETE else None
            outcome = math.log(rate) if rate and 0 < rate < math.inf else -math.inf
            self._outcomes[self._rows[trial.number]] = outcome
            self.finished += 1
            if outcome == -math.inf:
                self.failed += 1

    def _add(self, trial: FrozenTrial) -> bool:
        params = trial.system_attrs.get("fixed_params", {}) | trial.params
        shape = [params.get(name) for name in Shape._fields]
        if not all(map(is_size, shape)):
            return False
        row = len(self)
        if row == len(self._outcomes):
            self._shapes = np.tile(self._shapes, (2, 1))
            self._outcomes = np.tile(self._outcomes, 2)
        self._rows[trial.number] = row
        self._shapes[row], self._outcomes[row] = shape, math.nan
        return True
