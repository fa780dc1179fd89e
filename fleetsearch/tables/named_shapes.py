"""The products that a user names: by their sides, in a file or DataFrame, or as triples."""

import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import SizesOption, parse_sizes
from fleetsearch.tables.products import Listed, ProductList

Shapes = str | Path | Iterable[Sequence[int]]


def wanted_products(
    sides: dict[str, SizesOption | None], shapes: Shapes | None, most: int
) -> ProductList:
    given = [parse_sizes(name, sizes) for name, sizes in sides.items() if sizes is not None]
    if len(given) != (3 if shapes is None else 0):
        raise InputError("give either all of --m, --n and --k, or --shapes FILE")
    if shapes is None:
        check_count(math.prod(map(len, given)), most)
        return ProductList([Listed(Shape(*sizes)) for sizes in itertools.product(*given)])
    if isinstance(shapes, str | Path) or hasattr(shapes, "columns"):
        from fleetsearch.tables.shape_files import read_products

        return read_products(shapes, most)
    triples = [tuple(each) for each in itertools.islice(shapes, most + 1)]
    check_count(len(triples), most)
    if any(len(each) != 3 for each in triples):
        raise InputError("each of `shapes` is three sizes: m, n and k")
    return ProductList([Listed(_shape(each)) for each in triples])


def _shape(sizes: Sequence[int]) -> Shape:
    return Shape(*(parse_sizes(name, [size])[0] for name, size in zip("mnk", sizes, strict=True)))


def check_count(count: int, most: int) -> None:
    if not 1 <= count <= most:
        raise InputError(f"one run measures 1 to {most:,} shapes, not {count:,}")
