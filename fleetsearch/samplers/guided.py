"""The guided sampler's Optuna interface: it plans a whole shape, and gives one side at a time."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from optuna.distributions import BaseDistribution
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial
from threadpoolctl import ThreadpoolController

from fleetsearch.model.waves import Tile
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE, Shape
from fleetsearch.samplers.axis import Axes, Axis
from fleetsearch.samplers.base import IncrementalSampler
from fleetsearch.samplers.candidates import candidates_in
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.history import TrialHistory
from fleetsearch.samplers.search import GuidedSearch
from fleetsearch.samplers.shape_arrays import ShapeArray, is_size

SIDES = Shape._fields
KEPT_SEARCHES = 4
ANY_SIZE = Axis(range(1, MAX_SIDE + 1))

_thread_pools = cache(ThreadpoolController)


class GuidedSampler(IncrementalSampler):
    """Finds the fastest shape from a physical prior and what the trials add to it.

    The study maximises a rate in TFLOP/s over the integer parameters `m`, `n` and `k`. Any other
    parameter is drawn at random. No shape is proposed twice while untried ones remain. To stop on
    convergence, pass `stop_when_converged` to `study.optimize` as a callback.

    Args:
        sm_count, peak_tflops, bandwidth_gbs: The device's facts, each None if unknown.
        candidates: Rows of (m, n, k) to choose from, in place of every shape in the ranges.
        tiles: The tiles that the backend chooses among, if they are known.
        memory_bytes, most_operations: What one product's matrices may take, and its largest 2MNK.
        space: The distributions of `m`, `n` and `k`. Optuna reveals them one at a time, so without
            this the first trial, and the first after a change of range, guesses the later ones.
    """

    def __init__(
        self,
        sm_count: int | None = None,
        peak_tflops: float | None = None,
        bandwidth_gbs: float | None = None,
        dtype: str = "bf16",
        candidates: ArrayLike | None = None,
        seed: int | None = 0,
        *,
        tiles: Sequence[Tile] = (),
        memory_bytes: int | None = None,
        most_operations: int | None = None,
        space: Mapping[str, BaseDistribution] | None = None,
    ) -> None:
        super().__init__(seed)
        self._facts = Facts(
            sm_count,
            peak_tflops,
            bandwidth_gbs,
            dtype,
            tuple(tiles),
            memory_bytes,
            familiar=bool(sm_count),
            most_operations=most_operations,
        )
        self._candidates = None if candidates is None else _as_shapes(candidates)
        self._declared = dict(space or {})

    def _start(self, study: Study) -> None:
        self._history = TrialHistory()
        self._searches: dict[Axes, GuidedSearch] = {}
        self._plans: dict[int, tuple[Axes, Shape]] = {}  # for trials that lack a side so far
        self._latest: dict[str, BaseDistribution] = {}

    def _notice(self, trial: FrozenTrial) -> None:
        self._history.notice(trial)
        if trial.number in self._history or trial.state.is_finished():
            self._plans.pop(trial.number, None)
        self._latest.update(trial.distributions)

    def _converged(self) -> bool:
        ranges = self._latest | self._declared
        if not self._history.finished or not all(side in ranges for side in SIDES):
            return False
        return self._search(tuple(Axis.of(side, ranges[side]) for side in SIDES)).converged()

    def _sample(
        self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any:
        if name not in SIDES:
            return self._random.sample_independent(study, trial, name, distribution)
        if study.direction != StudyDirection.MAXIMIZE:
            raise InputError("GuidedSampler seeks the highest rate: use direction='maximize'")
        if name in self._declared:
            self._declared[name] = distribution
        ranges = self._latest | self._declared | trial.distributions | {name: distribution}
        axes = self._axes(ranges, name)
        given = trial.system_attrs.get("fixed_params", {}) | trial.params
        settled = {side: int(given[side]) for side in SIDES if is_size(given.get(side))}

        planned_axes, shape = self._plans.pop(trial.number, (None, None))
        if self._candidates is not None and shape and all(map(Axis.holds, axes, shape)):
            planned_axes = axes  # a row that is still within the ranges stays whole
        if shape is None or planned_axes != axes or shape != shape._replace(**settled):
            shape = self._plan(axes, settled)
        self._plans[trial.number] = axes, shape
        return getattr(shape, name)

    def _axes(self, ranges: dict[str, BaseDistribution], name: str) -> Axes:
        """The three axes. One whose range is not known yet is taken to be like that of `name`."""
        known = {side: Axis.of(side, ranges[side]) for side in SIDES if side in ranges}
        guess = known[name]
        if self._candidates is not None and len(known) < len(SIDES):
            held = guess.holds(self._candidates)
            if held[:, SIDES.index(name)].all() or not held.all(axis=1).any():
                guess = ANY_SIZE
        return tuple(known.get(side, guess) for side in SIDES)

    def _plan(self, axes: Axes, settled: dict[str, int]) -> Shape:
        narrowed = tuple(
            Axis((settled[side],)) if side in settled and len(axis) > 1 else axis
            for side, axis in zip(SIDES, axes, strict=True)
        )
        # A pool of BLAS threads would spin on the cores that a CPU backend is being timed on.
        with _thread_pools().limit(limits=1, user_api="blas"):
            return self._search(narrowed).propose([shape for _, shape in self._plans.values()])

    def _search(self, axes: Axes) -> GuidedSearch:
        search = self._searches.pop(axes, None)
        if search is None:
            candidates = candidates_in(axes, self._candidates, self._facts)
            search = GuidedSearch(candidates, self._facts, self._history, self._seed)
        self._searches[axes] = search
        if len(self._searches) > KEPT_SEARCHES:
            del self._searches[next(iter(self._searches))]
        return search


def _as_shapes(candidates: ArrayLike) -> ShapeArray:
    try:
        rows = np.asarray(candidates, dtype=np.float64)
    except (TypeError, ValueError):
        rows = np.empty(0)
    whole = (rows >= 1) & (rows <= MAX_SIDE) & (rows == np.floor(rows))
    if rows.ndim != 2 or rows.shape[1] != 3 or not len(rows) or not whole.all():
        raise InputError(f"candidates must be rows of three whole numbers from 1 to {MAX_SIDE}")
    return rows.astype(np.int64)
