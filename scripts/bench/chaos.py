#!/usr/bin/env python3
"""A search on modelled cards that meets every kind of fault while its driver is being killed."""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import fleetsearch
from fleetsearch.fleet.blame import CONTROL_TRIES
from fleetsearch.records.study import CardState, Study, Verdict

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))
from tests.modelled import BACKEND, Model  # noqa: E402

TRIAL_S = 0.2
# A tenth of all runs, controls included. "shapes" fail wherever they run, and "share" by chance.
FAULTS = [
    {"do": 700, "share": 0.03},
    {"do": "exit", "share": 0.01},
    {"do": "segfault", "share": 0.01},
    {"do": "hang", "share": 0.005},
    {"do": 46, "share": 0.01},
    {"do": "wrong", "share": 0.005},
    {"do": 2, "shapes": 0.02, "not_m": [256]},
    {"do": 700, "shapes": 0.005, "not_m": [256]},
    {"do": "wrong", "shapes": 0.005, "not_m": [256]},
]


def drive(model: Model, slots: int, trials: int, kill_at: int | None) -> int:
    """Run the search, killing it soon after `kill_at` trials. Return the most that it reported."""
    command = [sys.executable, "-m", "fleetsearch", "search", "--local", "--backend", BACKEND]
    command += ["--slots", str(slots), "--trials", str(trials), "--study", "chaos", "--no-confirm"]
    command += ["--m", "16:4096:16", "--n", "16:4096:16", "--k", "16:4096:16"]
    environment = os.environ | model.environment() | {"PYTHONPATH": str(ROOT)}
    pipes: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    command += ["--trial-timeout", "5"]
    reported = 0
    with subprocess.Popen(command, cwd=model.folder, env=environment, **pipes) as driver:
        for line in driver.stderr or ():
            if count := re.match(r"(\d+)/\d+ trials", line):
                reported = int(count[1])
            if kill_at and reported >= kill_at:
                time.sleep(random.random() * 0.1)
                driver.kill()
                break
    if not kill_at and driver.returncode:
        sys.exit(f"the search failed: {line}")
    return reported


def pauses(log: list[dict[str, Any]], until: float) -> tuple[list[float], list[float]]:
    """The idle time after each good run, and the time that a card took to return after a fault."""
    by_card, idle, recovery = defaultdict(list), [], []
    for run in log:
        if run["shape"] and run["time"] < until:
            by_card[run["card"]].append(run)
    for runs in by_card.values():
        warm = set()  # a process's first good run also imports SciPy, which is not idling
        for before, after in pairwise(runs):
            gap_s = after["time"] - before["time"]
            if not before["fault"] and before["pid"] == after["pid"]:
                idle += [gap_s - TRIAL_S] if before["pid"] in warm else []
                warm.add(before["pid"])
            elif before["fault"] and before["pid"] != after["pid"]:
                recovery.append(gap_s)
    return idle, recovery


def verdicts(
    study: Study, model: Model, slots: int, trials: int, lost: int, runs: int
) -> dict[str, bool]:
    log, counts = model.log(), Counter(each.shape for each in study.measurements)
    settled = {t.shape for t in study.trials if t.verdict != Verdict.INTERRUPTED and t.finished}
    unsettled = len({trial.shape for trial in study.trials} - settled)
    out = [c.device.index for c in study.cards.values() if c.state == CardState.QUARANTINED]
    attempts = sum(bool(run["shape"]) for run in log if run["card"] == slots - 1)
    healthy = [run for run in log if run["shape"] and run["card"] != slots - 1]
    injected = Counter(str(run["fault"]) for run in healthy if run["fault"])
    print(f"{injected.total()} faults in {len(healthy)} runs on healthy cards: {dict(injected)}")
    # At the very end there is no work left to wait for.
    idle, recovery = pauses(log, study.trials[-2 * slots].started)
    return {
        f"{counts.total()} trials of {len(counts)} shapes": len(counts) == counts.total() == trials,
        f"{lost} reported trials lost, {unsettled} shapes never rerun": lost == unsettled == 0,
        f"quarantined cards: {out}": out == [slots - 1],
        f"the dead card was tried {attempts} times": attempts <= 1 + CONTROL_TRIES * runs,
        f"a healthy card idles {np.median(idle) * 1e3:.0f} ms between trials, at most "
        f"{max(idle):.2f} s; a recovery takes {np.median(recovery):.1f} s": (
            max(idle) < np.median(recovery) / 2
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        dead = {"do": 700, "card": [given.slots - 1]}
        model = Model(noise=0.01, sleep_s=TRIAL_S, faults=[dead, *FAULTS], folder=folder)
        start, lost = time.monotonic(), 0
        for kill in range(1, given.kills + 2):
            kill_at = given.trials * kill // (given.kills + 1) if kill <= given.kills else None
            reported = drive(model, given.slots, given.trials, kill_at)
            study = fleetsearch.load_study("chaos", f"sqlite:///{folder}/fleetsearch.db")
            lost += max(0, reported - len(study.measurements))
            print(f"run {kill}: {reported} reported, {len(study.measurements)} stored", flush=True)
        print(f"modelled cards, {time.monotonic() - start:.0f} s")
        results = verdicts(study, model, given.slots, given.trials, lost, given.kills + 1)
    for text, met in results.items():
        print(f"{'met   ' if met else 'MISSED'}  {text}")
    sys.exit(0 if all(results.values()) else 1)


if __name__ == "__main__":
    main()
