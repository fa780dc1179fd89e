"""Checks of options' values. Light to import, so that a usage error comes at once."""

import math
from collections.abc import Collection, Iterable
from typing import Any

from fleetsearch.records.errors import InputError

OBJECTIVES = ("burst", "sustained")


def check_choice(option: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise InputError(f"unknown --{option} {value!r}: choose from {', '.join(choices)}")


def check_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}")


def items_of(given: Any) -> list[Any]:
    """The items of a comma-separated list or of a collection. Anything else is one item."""
    if isinstance(given, str):
        return [item.strip() for item in given.split(",")]
    if isinstance(given, Iterable) and not callable(given):
        return list(dict.fromkeys(given))
    return [] if given is None else [given]
