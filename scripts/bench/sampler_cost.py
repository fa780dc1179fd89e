"""Time the guided sampler's proposals in CPU time: python scripts/bench/sampler_cost.py"""

import argparse
import resource
import time
from collections import deque

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, IntDistribution

from fleetsearch.backends.nvidia.numba_choice import Chooser
from fleetsearch.model.waves import COMMON_TILES, efficiency
from fleetsearch.samplers.guided import GuidedSampler

SPACE: dict[str, BaseDistribution] = {side: IntDistribution(16, 20480, step=16) for side in "mnk"}
WINDOW = 64  # trials to average over: two rounds of the sampler


def new_study(options: argparse.Namespace) -> tuple[optuna.Study, GuidedSampler]:
    rows = np.random.default_rng(0).integers(1, 1281, (options.candidates, 3)) * 16
    sms, peak, bandwidth = (None, None, None) if options.no_facts else (132, 989, 3350)
    tiles = Chooser("wgmma", "bf16", (9, 0), 132).stock_tiles() if options.own_tiles else ()
    candidates = rows if len(rows) else None
    sampler = GuidedSampler(sms, peak, bandwidth, candidates=candidates, tiles=tiles, space=SPACE)
    return optuna.create_study(direction="maximize", sampler=sampler), sampler


def rate(trial: optuna.Trial) -> float:
    m, n, k = (trial.params[side] for side in "mnk")
    noise = np.random.default_rng(trial.number).normal(1, 0.01)
    return 850 * float(efficiency((m, n, k), COMMON_TILES[0], 132)) * k / (k + 300) * noise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at", type=int, nargs="+", default=[100, 1000, 10_000], help="trials")
    parser.add_argument("--in-flight", type=int, default=1)
    parser.add_argument("--candidates", type=int, default=0, help="search this many random rows")
    parser.add_argument("--no-facts", action="store_true")
    parser.add_argument("--own-tiles", action="store_true", help="those of the numba backend")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    study, sampler = new_study(options)
    running: deque[optuna.Trial] = deque()
    costs_ms = []
    for _ in range(max(options.at) + WINDOW // 2):
        start = time.process_time()
        sampler.converged(study)
        running.append(study.ask(SPACE))
        costs_ms.append(1e3 * (time.process_time() - start))
        if len(running) == options.in_flight:
            study.tell(running[0], rate(running.popleft()))
    print(f"first proposal: {costs_ms[0]:.0f} ms")
    for at in options.at:
        window = costs_ms[max(0, at - WINDOW // 2) : at + WINDOW // 2]
        mean, median, longest = np.mean(window), np.median(window), max(window)
        print(f"at {at} trials: mean {mean:.1f} ms, median {median:.1f}, longest {longest:.0f}")

    start = time.process_time()
    resumed, _ = new_study(options)
    resumed.add_trials(study.get_trials(False, [optuna.trial.TrialState.COMPLETE]))
    resumed.ask(SPACE)
    print(f"resume and propose: {time.process_time() - start:.1f} s")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
