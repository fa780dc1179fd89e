"""Replay measured tables against every sampler: python scripts/bench/samplers.py TABLE...

Prints the median trials / device-seconds until a shape within 2% of a table's best is tried.
Optuna's GP sampler needs torch, and --plot needs matplotlib.
"""

import argparse
import hashlib
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import optuna
from sampler_replay import GOAL, METHODS, Cost, Rows, Table, outcome, parse_with_tables

STOCK = ("de", "tpe", "cmaes", "gp", "random", "grid")
SLOW = ("de", "tpe", "cmaes", "gp")
PLOTTED_TRIALS = 1000

Runs = dict[str, list[Rows]]


def replay(table: Table, method: str, seed: int, cache: Path | None) -> Rows:
    if cache is None or method not in SLOW:
        return table.until_goal(METHODS[method](table, seed))
    digest = hashlib.sha256(table.path.read_bytes()).hexdigest()[:12]
    saved = cache / f"{digest}-{method}-{seed}.npy"
    if not saved.exists():
        cache.mkdir(parents=True, exist_ok=True)
        np.save(saved, replay(table, method, seed, None))
    return np.load(saved)


def print_costs(names: list[str], costs: list[dict[str, Cost]]) -> None:
    print(f"| Replay | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for method in costs[0]:
        print(f"| {method} | {' | '.join(str(cost[method]) for cost in costs)} |")


def print_ratios(names: list[str], costs: list[dict[str, Cost]]) -> None:
    print(f"\n| Ratio | {' | '.join(names)} | Geometric mean |\n|{'---|' * (len(names) + 2)}")
    for label, rivals, ours in [
        ("best stock / guided", STOCK, "guided"),
        ("de / guided", ["de"], "guided"),
        ("largest / guided", ["largest"], "guided"),
        ("tpe / guided-no-facts", ["tpe"], "guided-no-facts"),
        ("guided-8 / guided", ["guided-8"], "guided"),
    ]:
        present = [rival for rival in rivals if rival in costs[0]]
        for unit in ("trials", "device_s") if present and ours in costs[0] else ():
            ratios = [
                min(getattr(cost[rival], unit) for rival in present) / getattr(cost[ours], unit)
                for cost in costs
            ]
            cells = " | ".join(f"{ratio:.1f}" for ratio in [*ratios, geometric_mean(ratios)])
            print(f"| {label}, {unit.replace('_s', '-seconds')} | {cells} |")


def print_stopping(tables: list[Table], seeds: int) -> None:
    print("\n| Guided, until it stops | Trials | Device-seconds | Best finalist: mean | Worst |")
    print("|---|---|---|---|---|")
    for table in tables:
        print(f"| {table.path.stem} | {outcome(table, seeds)} |")


def plot(tables: list[Table], runs: list[Runs], path: Path) -> None:
    from matplotlib.figure import Figure

    columns = min(2, len(tables))
    rows = -(-len(tables) // columns)
    figure = Figure(figsize=(4.6 * columns, 2.8 * rows + 0.8), layout="constrained")
    for place, (table, by_method) in enumerate(zip(tables, runs, strict=True), start=1):
        axes = figure.add_subplot(rows, columns, place)
        for method, seeds in by_method.items():
            best = [np.maximum.accumulate(table.share[tried[:PLOTTED_TRIALS]]) for tried in seeds]
            longest = max(map(len, best))
            curve = np.median([np.pad(b, (0, longest - len(b)), mode="edge") for b in best], axis=0)
            curve = np.minimum(curve[: np.searchsorted(curve, GOAL) + 1], GOAL)
            axes.plot(
                np.arange(1, len(curve) + 1),
                100 * curve,
                label=method,
                linewidth=2.4 if method.startswith("guided") else 1.1,
                marker="o",
                markersize=11 if method == "guided" else 6,
                markevery=[-1] if curve[-1] >= GOAL else [],
            )
        axes.axhline(100 * GOAL, color="0.6", linestyle=":", linewidth=1)
        axes.set(
            xscale="log", xlim=(0.85, PLOTTED_TRIALS), ylim=(80, 99.5), yticks=(80, 85, 90, 95, 98)
        )
        axes.set(
            title=f"{table.path.stem} (replay)",
            xlabel="trials",
            ylabel="best tried, % of table's best",
        )
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--cache", type=Path, help="a folder that keeps the slow baselines' runs")
    parser.add_argument("--plot", type=Path, help="where to save the convergence picture")
    options = parse_with_tables(parser)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)

    runs = [
        {
            method: [replay(table, method, seed, options.cache) for seed in range(options.seeds)]
            for method in options.samplers
        }
        for table in options.tables
    ]
    costs = [
        {method: table.median_cost(seeds) for method, seeds in by_method.items()}
        for table, by_method in zip(options.tables, runs, strict=True)
    ]
    names = [table.path.stem for table in options.tables]
    print_costs(names, costs)
    print_ratios(names, costs)
    if "guided" in options.samplers:
        print_stopping(options.tables, options.seeds)
    if options.plot:
        plot(options.tables, runs, options.plot)


if __name__ == "__main__":
    main()
