"""How often the audit is right about modelled fleets of 64. Nothing here is a GPU measurement.

The product's own jobs, rounds and verdicts run in one process, on the cards of
tests/audit/fleets.py. Their rates have a standard deviation of 1.5%, and each job has 1% noise.
The exit status is 1 if a target is missed.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from tests.audit.fleets import audit_of, healthy

RUNS = 18  # that an audit of this length makes on every card, each with a checksum
# The least and the most that each share may be.
TARGETS = {
    "cards 12% slow that fail": (1, 1),
    "cards with 12% less bandwidth that fail": (1, 1),
    "cards 7% slow that are flagged": (0.95, 1),
    "cards that always flip one bit that fail": (1, 1),
    "cards that flip one bit in one output that fail": (1, 1),
    "healthy fleets that fail": (0, 0.00999),
    "healthy cards beside faulty ones that fail": (0, 0.01 / 64),
    "healthy cards that warn": (0, 1),
    "healthy fleets with a warning": (0, 1),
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
    ]
    places = rng.choice(len(cards), len(faults), replace=False).tolist()
    for place, fault in zip(places, faults, strict=True):
        cards[place] = replace(cards[place], **fault)
    verdicts = [card.verdict for card in audit_of(cards, seed=seed).cards]
    found = {
        name: [verdicts[place] in (("warn", "fail") if "flagged" in name else ("fail",))]
        for name, place in zip(TARGETS, places, strict=False)
    }
    others = [each in ("fail", "untested") for i, each in enumerate(verdicts) if i not in places]
    return found | {"healthy cards beside faulty ones that fail": others}


def healthy_fleet(seed: int) -> dict[str, list[bool]]:
    audit = audit_of(healthy(np.random.default_rng([seed, 0])), seed=seed)
    warned = [card.verdict == "warn" for card in audit.cards]
    return {
        "healthy fleets that fail": [not audit.passed],
        "healthy cards that warn": warned,
        "healthy fleets with a warning": [any(warned)],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fleets", type=int, default=300, help="healthy ones, and as many faulty")
    parser.add_argument("--seed", type=int, default=100_000, help="of the first fleet")
    arguments = parser.parse_args()
    if arguments.fleets < 1 or arguments.seed < 0:
        parser.error("--fleets is at least 1, and --seed at least 0")
    hits, totals = Counter[str](), Counter[str]()
    for seed in range(arguments.seed, arguments.seed + arguments.fleets):
        for name, outcomes in (faulty_fleet(seed) | healthy_fleet(seed)).items():
            hits[name] += sum(outcomes)
            totals[name] += len(outcomes)
    print("Modelled fleets of 64 cards, not GPUs")
    missed = False
    for name, (least, most) in TARGETS.items():
        share = hits[name] / totals[name]
        mark = "" if (least, most) == (0, 1) else "met" if least <= share <= most else "MISSED"
        missed |= mark == "MISSED"
        print(f"  {name:<50}{hits[name]:>6} of {totals[name]:<7}{share:>8.2%}  {mark}".rstrip())
    return missed


if __name__ == "__main__":
    sys.exit(main())
