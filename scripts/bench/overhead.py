#!/usr/bin/env python3
"""What the driver costs, with a sleep as the trial. `peer` needs `pip install "ray[tune]"`."""

import argparse
import os
import resource
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import fleetsearch
from fleetsearch.records.study import Study

HERE = Path(__file__).resolve().parent


def search(sleep_s: float, slots: int, trials: int, **options: Any) -> Study:
    os.environ["SLEEP_S"] = str(sleep_s)
    options |= {"backend": "sleeper:Sleeper", "local": True, "confirm": False}
    return fleetsearch.search(slots=slots, trials=trials, **options)[0]


def per_second(ends: list[float]) -> float:
    return (len(ends) - 1) / (max(ends) - min(ends))


def steady_rate(study: Study) -> float:
    """Trials a second, from when every slot has finished one."""
    done = [t for t in study.trials if t.measurement and t.finished]
    first: dict[str, float] = {}
    for trial in done:
        first.setdefault(trial.measurement.card, trial.finished)
    return per_second([t.finished for t in done if t.finished >= max(first.values())])


def rate() -> str:
    rates = {s: steady_rate(search(0.05, 4, 1000, sampler=s)) for s in ("guided", "random")}
    shown = ", ".join(f"{name} {value:.1f}" for name, value in rates.items())
    return f"4 slots, 50 ms trials, SQLite: {shown} trials/s of 80 (target 65, and twice the peer)"


def peer() -> str:
    """Tune does not always start an actor for each GPU, so its runs differ widely."""
    runs = sorted(_tune() for _ in range(5))
    shown = ", ".join(f"{value:.1f} ({actors} actors)" for value, actors in runs)
    return f"Ray Tune with reuse_actors, random, in memory: {shown} trials/s of 80"


def _tune() -> tuple[float, int]:
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from fleetsearch.fleet.ray.local import local_ray

    def trial(shape: dict[str, int]) -> dict[str, float]:
        time.sleep(0.05)
        return {"tflops": shape["m"], "finished": time.time()}

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: optuna.distributions.IntDistribution(16, 20480, step=16) for name in "mnk"}
    algorithm = OptunaSearch(space, "tflops", "max", sampler=optuna.samplers.RandomSampler(0))
    settings = {"num_samples": 200, "max_concurrent_trials": 4, "reuse_actors": True}
    with local_ray(num_gpus=4):
        results = tune.Tuner(
            tune.with_resources(trial, {"gpu": 1}),
            tune_config=tune.TuneConfig(search_alg=algorithm, **settings),
            run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0),
        ).fit()
        ends = sorted(result.metrics["finished"] for result in results)[8:]
    return per_second(ends), len({result.metrics["pid"] for result in results})


def scale() -> str:
    study = search(0.0, 1, 10_000, study="long")
    ends = [trial.finished for trial in study.trials]
    early, late = (1e3 / per_second(ends[a:b]) for a, b in ((50, 150), (9700, 10_000)))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return (
        f"one slot, guided, no sleep: {early:.1f} ms a trial at 100 and {late:.1f} ms at 10,000 "
        f"(target: within twice); the driver peaked at {megabytes:.0f} MB (target 500)"
    )


def resume() -> str:
    start = time.time()
    study = search(0.0, 1, 10_001, study="long")
    took_s = study.trials[-1].finished - start
    return f"from the call to trial 10,001 finished: {took_s:.1f} s (target 10)"


def wide() -> str:
    busy = steady_rate(search(1.0, 64, 5000)) / 64
    return f"64 slots, 1 s trials, guided: {busy:.1%} busy (target 90%)"


def limit() -> str:
    return f"8 slots, no sleep, guided: at most {steady_rate(search(0.0, 8, 3000)):.0f} trials/s"


STEPS = {step.__name__: step for step in (rate, peer, scale, resume, wide, limit)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"of {', '.join(STEPS)}; resume follows scale")
    steps = parser.parse_args().steps or STEPS
    sys.path.insert(0, str(HERE))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in steps:
            process = get_context("spawn").Process(target=_print, args=(name,))
            process.start()
            process.join()


def _print(name: str) -> None:
    print(f"{name:7} {STEPS[name]()}", flush=True)


if __name__ == "__main__":
    main()
