"""Differential evolution, rand/1/bin, as an Optuna sampler."""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from fleetsearch.records.errors import InputError
from fleetsearch.samplers.base import IncrementalSampler

DONORS = 3
NUDGE = 1e-6  # of a step


class _Member(NamedTuple):
    """One trial of the population."""

    fitness: float
    trial: FrozenTrial


class DESampler(IncrementalSampler):
    """A sampler that searches by differential evolution.

    Trial t challenges member t % population, with donors from earlier generations. It never waits:
    a member whose trials so far are in flight or failed is drawn at random. It has converged after
    `generations`, the random first one included, or after `patience` generations in a row that each
    raise the best value by less than the share `tolerance`.
    """

    def __init__(
        self,
        population: int = 50,
        generations: int = 25,
        mutation: float = 0.5,
        crossover: float = 0.2,
        patience: int = 10,
        tolerance: float = 0.001,
        seed: int | None = 0,
    ) -> None:
        for valid, rule in [
            (population > DONORS, f"population must be at least {DONORS + 1}"),
            (generations >= 1, "generations must be at least 1"),
            (0 < mutation <= 2, "mutation must be above 0 and at most 2"),
            (0 <= crossover <= 1, "crossover must be from 0 to 1"),
            (patience >= 1, "patience must be at least 1"),
            (tolerance >= 0, "tolerance must not be negative"),
        ]:
            if not valid:
                raise InputError(rule)
        super().__init__(seed)
        self.population, self.generations = population, generations
        self.mutation, self.crossover = mutation, crossover
        self.patience, self.tolerance = patience, tolerance

    def _start(self, study: Study) -> None:
        self._raise_error_if_multi_objective(study)
        self._sign = 1 if study.direction == StudyDirection.MAXIMIZE else -1
        self._members: dict[int, _Member] = {}
        self._challengers: list[_Member] = []
        self._parents: dict[int, list[FrozenTrial]] = {}
        self._finished = 0
        self._best = -math.inf
        self._best_before = -math.inf  # one generation ago
        self._idle_generations = 0

    def _notice(self, trial: FrozenTrial) -> None:
        if not trial.state.is_finished():
            return
        self._parents.pop(trial.number, None)
        if trial.state == TrialState.COMPLETE and trial.value is not None:
            self._challengers.append(_Member(self._sign * trial.value, trial))
            self._best = max(self._best, self._sign * trial.value)
        self._finished += 1
        if self._finished % self.population == 0:
            before, self._best_before = self._best_before, self._best
            idle = self._best - before < self.tolerance * abs(before)
            self._idle_generations = self._idle_generations + 1 if idle else 0

    def _converged(self) -> bool:
        spent = self._finished >= self.population * self.generations
        return spent or self._idle_generations >= self.patience

    def _sample(
        self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any:
        if trial.number not in self._parents:
            self._parents[trial.number] = self._choose_parents(trial.number)
        parents = self._parents[trial.number]
        rng = np.random.default_rng([self._seed, trial.number, zlib.crc32(name.encode())])
        scale = _Scale(distribution)
        genes = [scale.position(parent.params[name]) for parent in parents if name in parent.params]
        if len(genes) <= DONORS or any(map(math.isnan, genes)):
            return scale.value(rng.uniform(scale.low, scale.high))
        target, base, plus, minus = genes
        if rng.random() < self.crossover or name == self._always_crossed(trial.number, parents[0]):
            # Sizes round to the nearest step. The nudge sends exact halves either way.
            return scale.value(base + self.mutation * (plus - minus), rng.uniform(-NUDGE, NUDGE))
        return scale.value(target)

    def _choose_parents(self, number: int) -> list[FrozenTrial]:
        """The target and its three donors, or nothing while the population lacks them."""
        slot = number % self.population
        self._select(before=number - slot)
        others = sorted(self._members.keys() - {slot})
        if slot not in self._members or len(others) < DONORS:
            return []
        donors = np.random.default_rng([self._seed, number]).choice(others, DONORS, replace=False)
        return [self._members[i].trial for i in (slot, *donors)]

    def _select(self, before: int) -> None:
        for challenger in self._challengers:
            slot = challenger.trial.number % self.population
            holder = self._members.get(slot, challenger)
            if challenger.trial.number < before and challenger.fitness >= holder.fitness:
                self._members[slot] = challenger
        self._challengers = [c for c in self._challengers if c.trial.number >= before]

    def _always_crossed(self, number: int, target: FrozenTrial) -> str | None:
        names = sorted(name for name, d in target.distributions.items() if not d.single())
        rng = np.random.default_rng([self._seed, number, 1])
        return names[rng.integers(len(names))] if names else None


class _Scale:
    """A distribution laid on a line: choices by index, and logarithmic ranges by logarithm."""

    def __init__(self, distribution: BaseDistribution) -> None:
        self.choices = None
        if isinstance(distribution, CategoricalDistribution):
            self.choices = distribution.choices
            distribution = IntDistribution(0, len(self.choices) - 1)
        assert isinstance(distribution, IntDistribution | FloatDistribution)
        self.range = distribution
        margin = (distribution.step or 0) / 2  # so that the ends are drawn as often as the rest
        self.low = self._warp(distribution.low - margin)
        self.high = self._warp(distribution.high + margin)

    def position(self, value: Any) -> float:
        """The value's place on the line, or NaN if it has none."""
        if self.choices is not None:
            return self.choices.index(value) if value in self.choices else math.nan
        return self._warp(value) if isinstance(value, int | float) else math.nan

    def value(self, position: float, nudge: float = 0) -> Any:
        low, high, step = self.range.low, self.range.high, self.range.step
        value = math.exp(position) if self.range.log else position
        if step:
            value = low + round((value - low) / step + nudge) * step
        value = min(max(value, low), high)
        return value if self.choices is None else self.choices[int(value)]

    def _warp(self, value: float) -> float:
        return math.log(value) if self.range.log else value
