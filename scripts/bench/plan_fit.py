"""Fit the constants that choose a wgmma plan: python scripts/bench/plan_fit.py [TABLE...] [--write]

Regret is how much longer the model's choice took than the fastest plan in the table. Each product
is scored by constants that were fitted without it, and without its shape on any other device.
"""

import argparse
import json
import sys
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from plan_table import Races, read
from scipy.optimize import least_squares

from fleetsearch.backends.nvidia.numba_choice import RACERS
from fleetsearch_kernels.gemm import plan_costs
from fleetsearch_kernels.gemm.plan_time import Constants, Floats

RECORDED = Path(__file__).with_name("h200_plans.csv.gz")
TARGET, FOLDS = 0.015, 5
# Round guesses. A constant about which the tables say nothing keeps its value from here.
START = Constants(
    multiply=0.015, shared=0.2, least_step=60, heat=0.1,
    l2=0.008, port_a=0.1, port_b=0.05, miss=0.3, paired=2, multicast=1.3, ragged=1.3, narrow=1.2,
    tile=200, direct=0.05, staged=0.01, held=0.005, copied=0.015, partial=0.02,
    memory=2e-4, memory_exposed=5e-5, twice=1.1, reread=2, cache_bytes=2e7,
    launch=1500, fill=2, cluster=100, drain=200, drain_byte=0.01,
    reduce=1500, reduce_split=10, reduce_element=0.001,
    swapped=1.01, cluster_along_n=1.01, promoting=1.07,
)  # fmt: skip
CONTENDING = 0.15  # a plan that lost by this much counts half
LEVEL_SHARE = 0.3  # of a race's common error that counts: it changes no choice
PULL = 0.03  # towards the guesses


def fit(races: Races) -> Constants:
    """Least squares on the log times, of which the plans that nearly won matter most."""
    names, start = list(asdict(START)), np.log(list(asdict(START).values()))
    weights = 1 / (1 + (races.losses / CONTENDING) ** 2)
    totals = np.add.reduceat(weights, races.starts)

    def constants(logs: Floats) -> Constants:
        return Constants(**dict(zip(names, np.exp(logs).tolist(), strict=True)))

    def residuals(logs: Floats) -> Floats:
        errors = np.log(races.predicted_ns(constants(logs)) / races.ns)
        level = (np.add.reduceat(weights * errors, races.starts) / totals)[races.race]
        misses = np.sqrt(weights) * (errors - (1 - LEVEL_SHARE) * level)
        return np.concatenate([misses, PULL * (logs - start)])

    found = least_squares(residuals, start, loss="soft_l1", f_scale=0.02, ftol=1e-4, max_nfev=60)
    return constants(found.x)


def held_out(table: pd.DataFrame, scored: pd.DataFrame) -> pd.DataFrame:
    """Each race of `scored`, with its regret alone and with a race among the model's first few."""
    results, in_table, in_scored = [], _folds(table), _folds(scored)
    for fold in np.unique(in_scored):
        costs, races = fit(Races.of(table[in_table != fold])), Races.of(scored[in_scored == fold])
        regrets = {"first": races.regrets(costs), "raced": races.regrets(costs, RACERS)}
        results.append(races.products.assign(plans=np.bincount(races.race), **regrets))
    return pd.concat(results)


def _folds(table: pd.DataFrame) -> np.ndarray:
    shapes = table[["m", "n", "k"]].to_numpy().tolist()
    return np.array([zlib.crc32(repr(shape).encode()) % FOLDS for shape in shapes])


def report(results: pd.DataFrame) -> None:
    print(f"| Held out | Products | Plans each | First | worst | Best of {RACERS} | worst |")
    print("|---|---|---|---|---|---|---|")
    for name, rows in [*results.groupby("device"), *results.groupby("kind"), ("all", results)]:
        shares = (
            f"{x:.2%}" for each in (rows["first"], rows.raced) for x in (each.mean(), each.max())
        )
        print(f"| {name} | {len(rows)} | {rows.plans.mean():.0f} | {' | '.join(shares)} |")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, default=[RECORDED])
    parser.add_argument("--score", nargs="+", type=Path, help="other tables to report regret on")
    parser.add_argument("--write", nargs="?", type=Path, const=plan_costs.FITTED, metavar="FILE")
    options = parser.parse_args(arguments)
    try:
        table = read(options.tables)
        scored = read(options.score) if options.score else table
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if len(np.unique(_folds(table))) < 2:
        parser.error("the tables have too few shapes to leave any out")
    results = held_out(table, scored)
    report(results)
    if options.write:
        rounded = {name: float(f"{x:.4g}") for name, x in asdict(fit(Races.of(table))).items()}
        facts = {"fitted_to": sorted(set(table.device)), "plans": len(table), "constants": rounded}
        options.write.write_text(json.dumps(facts, indent=2) + "\n")
    missed = results["first"].mean() > TARGET
    print(f"The target of a mean regret of {TARGET:.1%} is {'MISSED' if missed else 'met'}.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
