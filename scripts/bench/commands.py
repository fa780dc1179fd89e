#!/usr/bin/env python3
"""The wall time of every command and of its Python function, at a usual size and ten times that.

The devices are replayed, modelled or the CPU, so this times the program and no GPU.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from sleeper import rate

from fleetsearch import Shape, load_study

SLEEPER = {"backend": "sleeper:Sleeper"}
Call = tuple[str, str, dict[str, Any]]


def seconds(*command: str, status: int = 0) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{' '.join(command)} failed: {done.stdout[-500:]}{done.stderr[-500:]}")
    return time.perf_counter() - start


def write_table(path: str, rows: int) -> str:
    shapes = itertools.islice(itertools.product(range(96, 8192, 96), repeat=3), 0, rows * 5, 5)
    lines = [f"{m},{n},{k},{2 * m * n * k / rate(Shape(m, n, k)) / 1e12}" for m, n, k in shapes]
    Path(path).write_text("\n".join(["m,n,k,seconds", *lines]))
    return path


def calls(scale: int) -> list[Call]:
    """Each command's name, the size in words, and its arguments."""
    trials, rows, study = 200 * scale, 10_000 * scale, f"search-{scale}-cli"
    table, shapes = write_table("table.csv", rows), write_table("shapes.csv", 100 * scale)
    model = {"hidden": 4096, "mlp": 10922, "vocab": 50257, "heads": 32}
    return [
        ("search", f"{trials} trials", {"trials": trials, "study": f"search-{scale}-", **SLEEPER}),
        ("search", f"replay of {rows} rows", {"table": table}),
        ("measure", f"{100 * scale} shapes", {"shapes": shapes, **SLEEPER}),
        ("audit", f"{2 * scale} cards", {"slots": 2 * scale, **SLEEPER}),
        (
            "roofline",
            f"{10 * scale} shapes, CPU",
            {"backend": "cpu", "m": f"8:{80 * scale}:8", "n": 256, "k": 256},
        ),
        ("advise", f"{2 * scale}% tolerance", {**model, "tolerance": f"{2 * scale}%", **SLEEPER}),
        ("report", f"{trials} trials", {"study": study}),
        ("export", f"{trials} trials", {"study": study, "out": "trials.csv"}),
        ("doctor", f"{scale} cards", {"slots": scale, **SLEEPER}),
    ]


def both_ways(name: str, arguments: dict[str, Any]) -> tuple[float, float]:
    """Each in a new process, imports included."""

    def named(way: str) -> dict[str, Any]:
        fresh = name == "search" and "study" in arguments
        return arguments | ({"study": arguments["study"] + way} if fresh else {})

    options = [f"--{key}={value}" for key, value in named("cli").items()]
    call = f"import fleetsearch; fleetsearch.{name}(**{json.dumps(named('api'))})"
    return seconds("-m", "fleetsearch", name, *options), seconds("-c", call)


def first_trial_s(slots: int) -> float:
    start = time.time()
    search = ["search", "--backend=sleeper:Sleeper", f"--slots={slots}", "--trials=1"]
    seconds("-m", "fleetsearch", *search, "--no-confirm", f"--storage=sqlite:///{start}.db")
    return (load_study(storage=f"sqlite:///{start}.db").trials[0].finished or 0) - start


def main() -> None:
    os.environ |= {"PYTHONPATH": str(Path(__file__).resolve().parent), "SLEEP_S": "0"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for words, status in (
            ("--help", 0),
            ("search --help", 0),
            ("search --m 64:16:16", 2),
            ("measure --dtype fp7", 2),
            ("audit --expect 0", 2),
            ("roofline --m 0", 2),
            ("advise --tp 0", 2),
            ("export --rows none", 2),
        ):
            runs = [seconds("-m", "fleetsearch", *words.split(), status=status) for _ in range(5)]
            print(f"{words:24} {median(runs):5.2f} s (target 0.3)")
        for slots in 1, 4:
            took_s = median(first_trial_s(slots) for _ in range(3))
            print(f"first trial done, {slots} slots {took_s:5.2f} s (target 6)", flush=True)
        for scale in 1, 10:
            for name, size, arguments in calls(scale):
                command_s, function_s = both_ways(name, arguments)
                print(
                    f"{name:9}{size:24} CLI {command_s:5.1f} s  Python {function_s:5.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
