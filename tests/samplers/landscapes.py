"""Made-up devices whose true rates are known, and a loop that searches them."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import optuna
from optuna.distributions import IntDistribution
from optuna.trial import TrialState

from fleetsearch.model import waves
from fleetsearch.model.waves import Tile

FULL = {side: IntDistribution(16, 20480, step=16) for side in "mnk"}


@dataclass(frozen=True)
class Gpu:
    """Its constants differ from the sampler's prior on purpose."""

    sm_count: int = 120
    peak_tflops: float = 600
    tiles: tuple[Tile, ...] = (Tile(128, 256, 64), Tile(128, 128, 64, speed=0.9))
    half_rate_k: float = 300
    throttle: float = 0.1  # the share of its rate that a long kernel loses
    throttle_after_s: float = 1e-3

    def __call__(self, shapes):
        m, n, k = np.moveaxis(np.asarray(shapes, dtype=float), -1, 0)
        fill = np.max([waves.efficiency(shapes, t, self.sm_count) for t in self.tiles], axis=0)
        seconds = 2e-12 * m * n * (k + self.half_rate_k) / (self.peak_tflops * fill) + 3e-6
        seconds = seconds / (1 - self.throttle / (1 + (self.throttle_after_s / seconds) ** 2))
        return 2e-12 * m * n * k / seconds

    def best(self):
        """The best rate in FULL: it has whole tiles, and the sides are whole multiples of 32."""
        sides = np.arange(32, 20481, 32)
        faces = np.stack(np.meshgrid(sides, sides, 1024), axis=-1).reshape(-1, 3)
        full = np.max([waves.efficiency(faces, t, self.sm_count) for t in self.tiles], axis=0)
        faces = faces[full > 0.985 * full.max()]
        return max(self(faces * (1, 1, 0) + (0, 0, k)).max() for k in range(256, 20481, 256))


@dataclass(frozen=True)
class Cpu:
    """Fastest at medium sizes, and 25% slower for each side that is off its alignment."""

    alignment: tuple[int, int, int] = (1, 48, 32)

    def __call__(self, shapes):
        shapes = np.asarray(shapes)
        off = (shapes % self.alignment != 0).sum(axis=-1)
        return 0.2 * 0.75**off * np.prod(shapes / (shapes + 20) / (1 + shapes / 2e4), axis=-1)


def new_study(sampler, **options):
    return optuna.create_study(direction="maximize", sampler=sampler, **options)


def shape_of(trial):
    return tuple(trial.params[side] for side in "mnk")


def shapes_of(study):
    return [shape_of(trial) for trial in study.get_trials(deepcopy=False)]


def run(study, device, trials, space=FULL, *, noise=0.0, in_flight=1, fails=None, stop=False):
    """Ask for `trials` more shapes, fewer if `stop` and it converges. Returns the new shapes."""
    running, shapes = deque(), []

    def finish_one():
        trial = running.popleft()
        if fails and fails(*shape_of(trial)):
            study.tell(trial, state=TrialState.FAIL)
        else:
            error = np.random.default_rng([trial.number, *map(int, shape_of(trial))]).normal(
                0, noise
            )
            study.tell(trial, float(device(shape_of(trial)) * np.exp(error)))

    while len(shapes) < trials and not (stop and study.sampler.converged(study)):
        running.append(study.ask(space))
        shapes.append(shape_of(running[-1]))
        if len(running) == in_flight:
            finish_one()
    while running:
        finish_one()
    return np.array(shapes)
