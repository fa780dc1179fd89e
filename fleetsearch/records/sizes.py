"""The sizes that one of M, N and K may take, as users write them."""

import re
from collections.abc import Iterable, Sequence
from numbers import Integral

from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE

SizesOption = str | int | Iterable[int]
Sizes = Sequence[int]  # ascending and not empty: a range, or a tuple where the steps are uneven
MAX_LISTED = 10_000


def parse_sizes(name: str, sizes: SizesOption) -> Sizes:
    """Read START:STOP:STEP (STOP included), one size, a comma list, or the same as numbers.

    A range from 0 starts at its first step.
    """

    def refuse(why: str) -> InputError:
        return InputError(f"--{name} {str(sizes)[:60]}: {why}")

    def size(item: object) -> int:
        if not re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", str(item)):
            raise refuse("expected START:STOP:STEP, one size, or a comma list of whole numbers")
        if not 1 <= (value := int(str(item))) <= MAX_SIDE:
            raise refuse(f"sizes and steps must be from 1 to {MAX_SIDE}")
        return value

    if isinstance(sizes, range) and sizes and sizes.step > 0:
        sizes = sizes[1:] if sizes[0] == 0 and len(sizes) > 1 else sizes
        return range(size(sizes[0]), size(sizes[-1]) + 1, sizes.step)
    if isinstance(sizes, str) and ":" in sizes:
        if sizes.count(":") != 2:
            raise refuse("a range is START:STOP:STEP")
        first, last, stride = sizes.split(":")
        from_zero = re.fullmatch(r"\s*0+\s*", first)
        start, stop, step = map(size, (stride if from_zero else first, last, stride))
        if start > stop and from_zero:
            raise refuse("a range from 0 starts at its first step, which is above STOP")
        if start > stop:
            raise refuse("the range is reversed: START is above STOP")
        return range(start, stop + 1, step)
    if isinstance(sizes, str) and re.search(r",0[0-9]", sizes):
        raise refuse("commas separate sizes; write thousands without them")
    if isinstance(sizes, Integral | float):
        return ascending([size(sizes)])
    items = sizes.split(",") if isinstance(sizes, str) else list(sizes)  # type: ignore[arg-type]
    if not 1 <= len(items) <= MAX_LISTED:
        raise refuse(f"a list holds from 1 to {MAX_LISTED} sizes")
    return ascending(map(size, items))


def ascending(sizes: Iterable[int]) -> Sizes:
    values = tuple(sorted(set(sizes)))
    even = range(values[0], values[-1] + 1, values[1] - values[0] if len(values) > 1 else 1)
    return even if len(even) == len(values) and tuple(even) == values else values


def sizes_text(axis: Sizes) -> str:
    if isinstance(axis, range) and len(axis) > 2:
        return f"{axis[0]}:{axis[-1]}:{axis.step}"
    return ",".join(map(str, axis))
