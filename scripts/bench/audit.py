"""How often the audit is right about modelled fleets, and what it costs. No figure is a GPU's.

The whole product runs in this process, on the cards of tests/commands/audit/fleets.py, whose time
is modelled. Their rates have a standard deviation of 1.5%, each job has 1% noise, and each limiter
swings by 2% a second. The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from fleetsearch.records.json_text import to_json

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.commands.audit.fleets import Traits, audit_of, healthy, verdicts
from tests.inprocess import in_process

RUNS = 180  # that a default audit makes on every card, each with a checksum
MERGE_S = 10.0
# The least and the most that each share may be.
TARGETS = {
    "cards 12% slow that fail": (1, 1),
    "cards with 12% less bandwidth that fail": (1, 1),
    "cards 7% slow that are flagged": (0.95, 1),
    "cards that always flip one bit that fail": (1, 1),
    "cards that flip one bit in one output that fail": (1, 1),
    "cards that turn 20% slow at some moment that fail": (1, 1),
    "cards at 30% for 0.1 s in every second that fail": (1, 1),
    "healthy cards beside faulty ones that fail": (0, 0.01 / 64),
    "healthy fleets that fail": (0, 0.00999),
    "healthy fleets with a warning": (0, 0.04999),
}


def faulty_fleet(seed: int) -> dict[str, list[bool]]:
    rng = np.random.default_rng([seed, 1])
    cards = healthy(rng)
    flip = [int(rng.integers(2**11)), int(rng.integers(32))]
    faults = [
        {"speed": 0.88},
        {"bandwidth": 0.88},
        {"speed": 0.93},
        {"flip": flip},
        {"flip": flip, "flip_runs": [int(rng.integers(RUNS))]},
        {"slow": [[rng.uniform(0, 8.4), 1e9, 0.8]]},
        {"stutter": [1, 0.1, 0.3]},
    ]
    places = rng.choice(len(cards), len(faults), replace=False).tolist()
    for place, fault in zip(places, faults, strict=True):
        cards[place] = replace(cards[place], **fault)
    found = verdicts(audit_of(cards, time=None))
    caught = {
        name: [found[place] in (("warn", "fail") if "flagged" in name else ("fail",))]
        for name, place in zip(TARGETS, places, strict=False)
    }
    others = [each in ("fail", "untested") for i, each in enumerate(found) if i not in places]
    return caught | {"healthy cards beside faulty ones that fail": others}


def healthy_fleet(seed: int, quick: bool) -> dict[str, list[bool]]:
    audit = audit_of(healthy(np.random.default_rng([seed, 0])), time=None, quick=quick)
    warned = "warn" in (*verdicts(audit), *(each.grade for each in audit.fleet_findings))
    return {
        "healthy fleets that fail": [not audit.passed],
        "healthy fleets with a warning": [warned],
    }


def error_rates(arguments: argparse.Namespace) -> Iterator[bool]:
    fleets = [
        *(healthy_fleet(arguments.seed + i, arguments.quick) for i in range(arguments.fleets)),
        *(faulty_fleet(arguments.seed + i) for i in range(arguments.faulty)),
    ]
    hits, totals = Counter[str](), Counter[str]()
    for fleet in fleets:
        for name, outcomes in fleet.items():
            hits[name] += outcomes.count(True)
            totals[name] += len(outcomes)
    print("Modelled fleets of 64 cards")
    for name, (least, most) in TARGETS.items():
        if totals[name]:
            share = hits[name] / totals[name]
            met = least <= share <= most
            print(f"  {name:<52}{hits[name]:>5} of {totals[name]:<6}{share:>8.2%}  {_mark(met)}")
            yield met


def times(_: argparse.Namespace) -> Iterator[bool]:
    """One process also plays every card, and its work counts in the modelled seconds."""
    print("Modelled cards, from when they are open; start-up comes on top")
    audit_of([Traits()])  # imports
    for count in (8, 512):
        for quick in (False, True):
            cards, began_s = healthy(np.random.default_rng(0), count), time.process_time()
            audit = audit_of(cards, time=None, quick=quick)
            cpu_s, name = time.process_time() - began_s, "--quick" if quick else "default"
            print(
                f"  {count:>3} cards, {name}: {audit.cards[0].loaded_s:4.1f} s of load, "
                f"{audit.finished - audit.started:5.1f} s in all, {cpu_s:4.1f} s of CPU"
            )
            yield audit.passed


def merging(arguments: argparse.Namespace) -> Iterator[bool]:
    """Sixteen hosts' files, repeated under other names. The command is a process of its own."""
    rng = np.random.default_rng(0)
    texts = [
        msgspec.json.format(to_json(audit_of(healthy(rng, 8), time=None)), indent=2)
        for _ in range(16)
    ]
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"host{number}.json") for number in range(arguments.hosts)]
        for number, path in enumerate(paths):
            text = texts[number % len(texts)].replace("host0", f"host{number}")
            path.write_text(text.replace("GPU-modelled-", f"GPU-modelled-{number}-"))
        megabytes = sum(path.stat().st_size for path in paths) / 1e6
        words = [sys.executable, "-m", "fleetsearch", "audit", "--merge", *(p.name for p in paths)]
        before, began_s = getrusage(RUSAGE_CHILDREN), time.perf_counter()
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
        wall_s, after = time.perf_counter() - began_s, getrusage(RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    met = done.returncode == 0 and wall_s < MERGE_S
    print(
        f"Merging {len(paths)} hosts of 8 modelled cards ({megabytes:.0f} MB): {wall_s:.1f} s, "
        f"{cpu_s:.1f} s of CPU, {after.ru_maxrss / 1024:.0f} MiB, status {done.returncode}  "
        f"{_mark(met)}"
    )
    yield met


def _mark(met: bool) -> str:
    return "met" if met else "MISSED"


def main() -> int:
    parts = {"rates": error_rates, "time": times, "merge": merging}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--fleets", type=int, default=300, help="healthy ones")
    parser.add_argument("--faulty", type=int, default=40, help="fleets, each with seven faults")
    parser.add_argument("--quick", action="store_true", help="audit the healthy fleets so")
    parser.add_argument("--seed", type=int, default=100_000, help="of the first fleet")
    parser.add_argument("--hosts", type=int, default=1000, help="to merge")
    arguments = parser.parse_args()
    if min(arguments.fleets, arguments.faulty, arguments.seed, arguments.hosts - 1) < 0:
        parser.error("--hosts is at least 1, and the other numbers at least 0")
    with in_process():
        outcomes = list(parts[arguments.part](arguments))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
