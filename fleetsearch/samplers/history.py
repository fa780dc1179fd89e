"""The shapes of a study and their outcomes, as arrays that grow with it."""

import math

import numpy as np
from numpy.typing import NDArray
from optuna.trial import FrozenTrial, TrialState

from fleetsearch.records.shape import Shape
from fleetsearch.samplers.shape_arrays import ShapeArray, is_size

FIRST_ROOM = 256  # rows; it doubles when they are used up


class TrialHistory:
    """A study's shapes and outcomes: one row a trial, in the order that shapes became known."""

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}  # by trial number
        self._shapes = np.empty((FIRST_ROOM, 3), dtype=np.int64)
        self._outcomes = np.empty(FIRST_ROOM)
        self.finished = self.failed = 0

    def __len__(self) -> int:
        return len(self._rows)

    def __contains__(self, trial_number: int) -> bool:
        return trial_number in self._rows

    @property
    def shapes(self) -> ShapeArray:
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
