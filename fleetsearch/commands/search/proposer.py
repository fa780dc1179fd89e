"""Optuna's ask and tell, giving only shapes that fit and that nobody has tried."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState

from fleetsearch.records.device import Device
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import StudyInfo
from fleetsearch.samplers.axis import Axis
from fleetsearch.samplers.de import DESampler
from fleetsearch.samplers.guided import GuidedSampler
from fleetsearch.samplers.space import Space

ASKS = 5  # a sampler that repeats itself this often is answered with a random shape
LEAST_GAIN = 0.005  # a smaller gain on the best score does not count as progress
PATIENCE = 100  # the fewest trials without progress that stop a search


def is_stagnant(trials: int, last_gain_at: int) -> bool:
    """Whether to stop a sampler that has no stopping rule of its own."""
    return trials - last_gain_at >= max(PATIENCE, last_gain_at)


class Proposer:
    """Proposes the shapes of one study, through an Optuna sampler.

    The sampler's study is in memory, so that no device waits for the database. Only the guided
    sampler sees sizes. The others search the axes' indices, which keeps a list of sizes in order
    and lets a table's rows be reached.
    """

    def __init__(
        self,
        space: Space,
        device: Device,
        sampler: str,
        seed: int,
        info: StudyInfo,
        past: dict[Shape, float | None],
        owed: Sequence[Shape] = (),
    ) -> None:
        self._space, self._name = space, sampler
        self._owed = deque(shape for shape in owed if shape in space)
        self._scores: dict[Shape, float | None] = {}
        self._taken: set[Shape] = set(self._owed)
        self._asked: dict[Shape, optuna.Trial] = {}
        self._walk = space.walk()
        self._best, self._last_gain_at = 0.0, 0
        self._guided = sampler == "guided"
        self._ranges = {name: self._range(a) for name, a in zip("mnk", space.axes, strict=True)}
        seed += len(past)  # or a continued study would be offered its own first shapes again
        self._rng = np.random.default_rng(seed)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._study = optuna.create_study(
            direction="maximize", sampler=self._sampler(seed, info, device)
        )
        for shape, score in past.items():
            self.tell(shape, score)

    def _range(self, axis: Axis) -> BaseDistribution:
        sizes = axis.sizes
        if not self._guided:
            return IntDistribution(0, len(sizes) - 1)
        if isinstance(sizes, range) or self._space.rows is not None:
            return IntDistribution(sizes[0], sizes[-1], step=getattr(sizes, "step", 1))
        return CategoricalDistribution(sizes)

    def _sampler(self, seed: int, info: StudyInfo, device: Device) -> optuna.samplers.BaseSampler:
        match self._name:
            case "guided":
                return GuidedSampler(
                    *(info.sm_count, info.peak_tflops, info.bandwidth_gbs, device.dtype),
                    candidates=self._space.rows,
                    seed=seed,
                    tiles=device.tiles,
                    memory_bytes=self._space.memory_bytes,
                    most_operations=self._space.most_operations,
                    space=self._ranges,
                )
            case "de":
                return DESampler(seed=seed)
            case "tpe":
                return optuna.samplers.TPESampler(seed=seed)
            case "cmaes":
                return optuna.samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False)
        return optuna.samplers.RandomSampler(seed)

    @property
    def owes(self) -> bool:
        """Whether shapes that an earlier run lost are still to be rerun."""
        return bool(self._owed)

    def ask(self) -> Shape | None:
        """The next shape, or None when every one is taken."""
        if self._owed:
            return self._owed.popleft()
        # Optuna's GridSampler lists the whole grid first, and ours can hold billions of shapes.
        shape = None if self._name == "grid" else self._sample()
        shape = shape or next((each for each in self._walk if each not in self._taken), None)
        if shape:
            self._taken.add(shape)
        return shape

    def _sample(self) -> Shape | None:
        for _ in range(ASKS):
            trial = self._study.ask(self._ranges)
            sides = [trial.params[name] for name in "mnk"]
            shape = Shape(*sides) if self._guided else self._space.at(sides)
            if shape not in self._taken and self._space.fits(shape):
                self._asked[shape] = trial
                return shape
            score = self._scores.get(shape)
            running = shape in self._taken and shape not in self._scores
            self._study.tell(trial, score, TrialState.FAIL if running else self._state(score))
        return self._space.draw(self._rng, self._taken)

    def _state(self, score: float | None) -> TrialState:
        if score is not None:
            return TrialState.COMPLETE
        # TPE ignores a failed trial, but learns to avoid a pruned one.
        return TrialState.PRUNED if self._name == "tpe" else TrialState.FAIL

    def tell(self, shape: Shape, score: float | None) -> None:
        """Tell the sampler a shape's score, which is None if the shape failed."""
        self._taken.add(shape)
        self._scores[shape] = score
        if score and score > self._best * (1 + LEAST_GAIN):
            self._best, self._last_gain_at = score, len(self._scores)
        if trial := self._asked.pop(shape, None):
            self._study.tell(trial, score, self._state(score))
        elif self._name not in ("grid", "random") and shape in self._space:
            sides = shape if self._guided else self._space.indices(shape)
            self._study.add_trial(
                optuna.trial.create_trial(
                    state=self._state(score),
                    value=score,
                    params=dict(zip("mnk", sides, strict=True)),
                    distributions=self._ranges,
                )
            )

    def reserve(self, shapes: Iterable[Shape]) -> None:
        """Mark shapes whose trials are still running, so that none is proposed again."""
        self._taken.update(shapes)

    def ban(self, shape: Shape) -> None:
        """Keep the sampler from a shape that failed outside a trial."""
        if shape not in self._taken:
            self.tell(shape, None)

    def converged(self) -> bool:
        sampler = self._study.sampler
        if isinstance(sampler, GuidedSampler | DESampler):
            return self._best > 0 and sampler.converged(self._study)
        return self._name != "grid" and is_stagnant(len(self._scores), self._last_gain_at)
