"""Replays one measured table against one sampler."""

import argparse
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna
import pandas as pd
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler
from scipy.spatial import KDTree

from fleetsearch.commands.search.confirm import FINALISTS
from fleetsearch.records.device import Device
from fleetsearch.samplers.de import DESampler
from fleetsearch.samplers.facts import Facts
from fleetsearch.samplers.guided import GuidedSampler
from fleetsearch.samplers.space import DEFAULT_SIZES, search_space

SMALLEST = 256
NOISE = 0.01
TRIAL_OVERHEAD_S, RUNS_PER_TRIAL = 0.02, 20
GOAL = 0.98

# SMs, dense TFLOP/s, GB/s and type, for tables that go by these names.
KNOWN_DEVICES = {
    "h100_bf16": "132,989,3350,bf16",
    "gb200_bf16": "152,2500,8000,bf16",
    "a100_bf16": "108,312,2039,bf16",
    "l40s_bf16": "142,362,864,bf16",
    "v100_fp32": "80,14,900,fp32",
}

Rows = NDArray[np.intp]


class Cost(NamedTuple):
    """A run that stopped at its cap counts as ending there, so a cost is never overstated."""

    trials: float
    device_s: float
    capped: bool  # most runs were

    def __str__(self) -> str:
        return f"{'>' if self.capped else ''}{self.trials:.0f} / {self.device_s:.3g}"


class Table:
    def __init__(self, path: Path, facts: Facts, largest: int = DEFAULT_SIZES[-1]) -> None:
        frame = pd.read_csv(path).groupby(["m", "n", "k"], sort=False).seconds.median()
        shapes = np.array(frame.index.to_list())
        default = search_space([None] * 3, Device("", "", facts.dtype, "gpu"))
        kept = ((shapes >= SMALLEST) & (shapes <= largest)).all(axis=1)
        kept &= default.fits(shapes)
        self.path, self.facts = path, facts
        self.shapes, seconds = shapes[kept], frame.to_numpy()[kept]
        self.tflops = 2e-12 * self.shapes.prod(axis=1) / seconds
        self.share = self.tflops / self.tflops.max()
        self.trial_s = TRIAL_OVERHEAD_S + RUNS_PER_TRIAL * seconds
        self.rows = {tuple(shape): row for row, shape in enumerate(self.shapes.tolist())}
        ranks = np.column_stack([np.unique(side, return_inverse=True)[1] for side in self.shapes.T])
        self.last_index = np.maximum(ranks.max(axis=0), 1)
        self._tree = KDTree(ranks / self.last_index)

    def nearest(self, index: tuple[int, ...]) -> int:
        return int(self._tree.query(np.divide(index, self.last_index))[1])

    def until_goal(self, rows: Rows) -> Rows:
        hits = np.flatnonzero(self.share[rows] >= GOAL)
        return rows[: hits[0] + 1] if len(hits) else rows

    def median_cost(self, runs: list[Rows]) -> Cost:
        runs = [self.until_goal(rows) for rows in runs]
        reached = np.count_nonzero([self.share[rows[-1]] >= GOAL for rows in runs])
        trials = np.median([len(rows) for rows in runs])
        device_s = np.median([self.trial_s[rows].sum() for rows in runs])
        return Cost(float(trials), float(device_s), bool(2 * reached <= len(runs)))


def parse_with_tables(parser: argparse.ArgumentParser) -> argparse.Namespace:
    parser.add_argument(
        "tables",
        nargs="+",
        type=_table,
        metavar="TABLE[:SMS,TFLOPS,GBS,DTYPE]",
        help="a CSV file with the columns m,n,k,seconds, and its device's facts",
    )
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--largest", type=int, help="leave out rows with a longer side")
    options = parser.parse_args()
    if options.largest:
        options.tables = [Table(each.path, each.facts, options.largest) for each in options.tables]
    return options


def _table(text: str) -> Table:
    name, _, given = text.partition(":")
    path = Path(name)
    try:
        sms, peak, bandwidth, dtype = (given or KNOWN_DEVICES.get(path.stem, ",,,bf16")).split(",")
        rates = [float(rate) if rate else None for rate in (peak, bandwidth)]
        return Table(path, Facts(int(sms) if sms else None, rates[0], rates[1], dtype))
    except (OSError, KeyError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text}: {error}") from error


@dataclass(frozen=True)
class Method:
    """An Optuna sampler, run until it tries a shape at the goal or reaches `cap` trials."""

    sampler: Callable[[Table, int], BaseSampler]
    cap: int
    on_indices: bool = True  # it proposes a place on each axis, and gets the nearest row
    in_flight: int = 1
    goal: float = GOAL
    stops_itself: bool = False

    def __call__(self, table: Table, seed: int) -> Rows:
        noise = _noise(seed)
        sampler = self.sampler(table, seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        ends = zip(table.shapes.min(axis=0), table.shapes.max(axis=0), strict=True)
        if self.on_indices:
            ends = zip((0, 0, 0), table.last_index, strict=True)
        space: dict[str, BaseDistribution] = {
            side: IntDistribution(*end) for side, end in zip("mnk", ends, strict=True)
        }
        rows: list[int] = []
        running: deque[tuple[optuna.Trial, int]] = deque()
        while len(rows) < self.cap and not (rows and table.share[rows[-1]] >= self.goal):
            if len(running) == self.in_flight:
                trial, row = running.popleft()
                study.tell(trial, table.tflops[row] * noise.normal(1, NOISE))
            if (
                self.stops_itself
                and isinstance(sampler, GuidedSampler)
                and sampler.converged(study)
            ):
                break
            trial = study.ask(space)
            point = tuple(trial.params[side] for side in "mnk")
            rows.append(table.nearest(point) if self.on_indices else table.rows[point])
            running.append((trial, rows[-1]))
        return np.array(rows)


def _noise(seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, 7])


class Outcome(NamedTuple):
    """How guided searches end, each left to stop by itself."""

    trials: float  # the median
    device_s: float  # the mean
    mean_share: float  # of the table's best, by the best of a search's finalists
    worst_share: float

    def __str__(self) -> str:
        shares = f"{self.mean_share:.2%} | {self.worst_share:.2%}"
        return f"{self.trials:.0f} | {self.device_s:.1f} | {shares}"


def outcome(table: Table, seeds: int) -> Outcome:
    runs, shares = [UNTIL_CONVERGED(table, seed) for seed in range(seeds)], []
    for seed, rows in enumerate(runs):
        as_measured = table.tflops[rows] * _noise(seed).normal(1, NOISE, len(rows))
        shares.append(table.share[rows[np.argsort(-as_measured)[:FINALISTS]]].max())
    trials, device_s = [len(rows) for rows in runs], [table.trial_s[rows].sum() for rows in runs]
    return Outcome(
        *map(float, (np.median(trials), np.mean(device_s), np.mean(shares), min(shares)))
    )


def _informed(table: Table, seed: int) -> GuidedSampler:
    facts = table.facts
    return GuidedSampler(
        facts.sm_count, facts.peak_tflops, facts.bandwidth_gbs, facts.dtype, table.shapes, seed
    )


def _uninformed(table: Table, seed: int) -> GuidedSampler:
    return GuidedSampler(dtype=table.facts.dtype, candidates=table.shapes, seed=seed)


UNTIL_CONVERGED = Method(_informed, 1000, on_indices=False, goal=np.inf, stops_itself=True)
METHODS: dict[str, Callable[[Table, int], Rows]] = {
    "guided": Method(_informed, 500, on_indices=False),
    "guided-8": Method(_informed, 500, on_indices=False, in_flight=8),
    "guided-no-facts": Method(_uninformed, 500, on_indices=False),
    "de": Method(lambda _, seed: DESampler(seed=seed), 1250),
    "tpe": Method(lambda _, seed: optuna.samplers.TPESampler(seed=seed), 500),
    "cmaes": Method(lambda _, seed: optuna.samplers.CmaEsSampler(seed=seed), 500),
    "gp": Method(lambda _, seed: optuna.samplers.GPSampler(seed=seed), 100),
    "random": lambda table, seed: np.random.default_rng(seed).permutation(len(table.shapes)),
    "grid": lambda table, _: np.arange(len(table.shapes)),
    "largest": lambda table, _: np.argsort(-table.shapes.prod(axis=1), kind="stable"),
}
