"""Fit the guided sampler's prior to measured tables: python scripts/bench/sampler_fit.py TABLE...

First replays each table with a prior fitted to the other devices only, then prints the prior
fitted to all. Tables with the same file name count as one device. Needs torch.
"""

import argparse
from collections import Counter
from dataclasses import replace

import numpy as np
import optuna
import torch
from sampler_replay import METHODS, Method, Table, outcome, parse_with_tables

from fleetsearch.samplers.effects import WEIGHTS, Weight, effects
from fleetsearch.samplers.posterior import SCATTER_SD, Fit, tempered_errors
from fleetsearch.samplers.prior import QUANTITIES, SMOOTH_ERRORS, SmoothError, describe

# Every fit starts from these guesses and is drawn back to them, so that the shipped values do not
# leak into a fit that leaves a table out. Weights that no table exercises stay as shipped.
START_WEIGHTS = {
    "level": Weight(-0.16, 0.4),
    "tile fill": Weight(1, 0.2),
    "wave fill": Weight(0.7, 0.2),
    **dict.fromkeys(["depth", "launch", "roofline"], Weight(1, 0.4)),
    **dict.fromkeys(["few blocks", "split k", "best rare tile", "rare tile"], Weight(0, 0.2)),
    **dict.fromkeys(["common tile", "padding"], Weight(0, 0.1)),
    **dict.fromkeys(["tile speed", "deep", "ragged m", "scalar ragged row"], Weight(0, 0.03)),
    **dict.fromkeys(["side", "oblong", "split line", "power of two"], Weight(0, 0.01)),
    "throttle": Weight(0.03, 0.02),
    "scalar throttle": Weight(0.01, 0.02),
    **dict.fromkeys(["early throttle", "scalar early throttle"], Weight(0, 0.02)),
}
START_ERRORS = [
    SmoothError(0.02, {name: 1.0 if reach > 0.1 else 0.03 for name, reach in bump.reach.items()})
    for bump in SMOOTH_ERRORS
]
SEARCHES, SEARCH_TRIALS = 8, 90

Prior = tuple[dict[str, Weight], list[SmoothError]]
Sample = tuple[torch.Tensor, ...]


def install(prior: Prior) -> None:
    WEIGHTS.update(prior[0])
    SMOOTH_ERRORS[:] = prior[1]


def sample(table: Table) -> Sample:
    """The shapes that searches visit, which are the ones that the prior must get right."""
    batches = []
    for seed in range(SEARCHES):
        method = METHODS["guided" if seed % 2 else "guided-no-facts"]
        assert isinstance(method, Method)
        rows = replace(method, cap=SEARCH_TRIALS, goal=np.inf)(table, seed)
        rows = rows[np.argsort(-table.tflops[rows])]
        seen = describe(table.shapes[rows], table.facts)
        fit = Fit(seen, np.log(table.tflops[rows]))
        shares = (
            seen.mean
            + tempered_errors(fit.whitening, fit.errors)
            - np.log(table.facts.flops / 1e12)
        )
        names, columns = zip(*effects(seen.shapes, table.facts), strict=True)
        batches.append((np.transpose(columns), (seen.places[:, None] - seen.places) ** 2, shares))
    which = torch.tensor([list(WEIGHTS).index(name) for name in names])
    return which, *(torch.tensor(np.array(part)) for part in zip(*batches, strict=True))


def fit_prior(start: Prior, samples: list[Sample], devices: list[str]) -> Prior:
    """Maximise the marginal likelihood. Each table has a scale and a noise level of its own."""
    mean, sd = torch.tensor(list(start[0].values())).T
    height = torch.tensor([bump.sd for bump in start[1]])
    sharpness = torch.tensor([[1 / b.reach.get(x, np.inf) for x in QUANTITIES] for b in start[1]])
    sizes = (mean.shape, sd.shape, height.shape, sharpness.shape, (len(samples), 2))
    moves = [torch.zeros(size, requires_grad=True) for size in sizes]

    def moved() -> Sample:
        scaled = zip((sd, height, sharpness), moves[1:4], strict=True)
        return mean + sd * moves[0], *(value * move.exp() for value, move in scaled)

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        means, sds, heights, sharp = moved()
        total = 0.5 * torch.cat([move.flatten() for move in moves]).square().sum()
        for (which, columns, gaps, shares), device, own in zip(
            samples, devices, moves[4].exp(), strict=True
        ):
            scaled = columns * sds[which]
            bumps = torch.exp(-0.5 * (gaps @ sharp.T**2).clamp(max=60)) @ heights**2
            gram = own[0] * (scaled @ scaled.mT + bumps) + own[1] * SCATTER_SD**2 * torch.eye(
                shares.shape[1]
            )
            normal = torch.distributions.MultivariateNormal(
                columns @ means[which], scale_tril=torch.linalg.cholesky(gram)
            )
            total = total - 2 * normal.log_prob(shares).mean() / Counter(devices)[device]
        total.backward()
        return total

    optimiser = torch.optim.LBFGS(moves, max_iter=40, line_search_fn="strong_wolfe")
    optimiser.step(loss)
    means, sds, heights, sharp = (values.detach().numpy().round(4).tolist() for values in moved())
    return dict(zip(start[0], map(Weight, means, sds), strict=True)), [
        SmoothError(
            size, {name: round(1 / x, 3) for name, x in zip(QUANTITIES, row, strict=True) if x}
        )
        for size, row in zip(heights, sharp, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options = parse_with_tables(parser)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    torch.set_default_dtype(torch.float64)

    start = WEIGHTS | START_WEIGHTS, START_ERRORS
    install(start)
    samples = [sample(table) for table in options.tables]
    devices = [table.path.stem for table in options.tables]
    for left_out in dict.fromkeys(devices):
        kept = [i for i, device in enumerate(devices) if device != left_out]
        install(fit_prior(start, [samples[i] for i in kept], [devices[i] for i in kept]))
        for table in options.tables:
            if table.path.stem == left_out:
                runs = [METHODS["guided"](table, seed) for seed in range(options.seeds)]
                print(f"replay of {table.path}, left out: {table.median_cost(runs)}")
                print(f"  trials | seconds | finalist | worst: {outcome(table, options.seeds)}")
    weights, bumps = fit_prior(start, samples, devices)
    print(*(f"{name}: {weights[name]}" for name in START_WEIGHTS), *bumps, sep="\n")


if __name__ == "__main__":
    main()
