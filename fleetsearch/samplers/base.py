"""What both samplers share: reading a study bit by bit, and serving Optuna's interface."""

import threading
from abc import abstractmethod
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.study import Study
from optuna.trial import FrozenTrial


class IncrementalSampler(BaseSampler):
    """An Optuna sampler that learns from each trial once, and gives one parameter at a time.

    Optuna's joint interface takes its ranges from past trials, so it has none on the first trial
    and stale ones after a resume. Only `sample_independent` is told the present range.
    """

    def __init__(self, seed: int | None) -> None:
        entropy = np.random.SeedSequence(None if seed is None else seed % 2**64)
        self._seed = int(entropy.generate_state(1)[0])
        self._random = RandomSampler(self._seed)
        self._lock = threading.RLock()
        self._study: tuple[str, Any] | None = None
        self._read = 0
        self._unfinished: list[int] = []

    def converged(self, study: Study) -> bool:
        """Whether the search may stop. Cheap enough to call after every trial."""
        with self._lock:
            self._catch_up(study)
            return self._converged()

    def stop_when_converged(self, study: Study, trial: FrozenTrial) -> None:
        """A callback for `study.optimize`."""
        if self.converged(study):
            study.stop()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        self._raise_error_if_multi_objective(study)
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {
            name: self.sample_independent(study, trial, name, distribution)
            for name, distribution in search_space.items()
        }

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        self._raise_error_if_multi_objective(study)
        with self._lock:
            self._catch_up(study)
            return self._sample(study, trial, param_name, param_distribution)

    def reseed_rng(self) -> None:
        self._random.reseed_rng()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def _catch_up(self, study: Study) -> None:
        trials = study.get_trials(deepcopy=False)
        # A name can be used again, for example in another storage, so the first trial counts too.
        identity = (study.study_name, trials[0].datetime_start if trials else None)
        if identity != self._study or len(trials) < self._read:
            self._study, self._read, self._unfinished = identity, 0, []
            self._start(study)
        changing = [*self._unfinished, *range(self._read, len(trials))]
        self._read = len(trials)
        self._unfinished = [i for i in changing if not trials[i].state.is_finished()]
        for i in changing:
            self._notice(trials[i])

    @abstractmethod
    def _start(self, study: Study) -> None:
        """Forget everything: this is another study."""

    @abstractmethod
    def _notice(self, trial: FrozenTrial) -> None:
        """Take in a trial. This is called many times until the trial ends, and once after."""

    @abstractmethod
    def _sample(
        self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any: ...

    @abstractmethod
    def _converged(self) -> bool: ...
