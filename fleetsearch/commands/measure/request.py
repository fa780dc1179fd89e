"""What `measure` is asked to time, and with what: the options set beside the listed products."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fleetsearch.fleet.options import FleetOptions, check_backend
from fleetsearch.records.backend_traits import BUILT_IN, traits_of
from fleetsearch.records.checks import items_of
from fleetsearch.records.errors import InputError
from fleetsearch.records.sizes import SizesOption, parse_sizes
from fleetsearch.tables.named_shapes import Shapes, check_count, wanted_products
from fleetsearch.tables.products import Listed, ProductList

Backends = str | Callable | Sequence[str | Callable]

MAX_SHAPES = 100_000
NAMED_VALUES = 8  # in a note


@dataclass(frozen=True)
class MeasureRequest:
    """The products to time, and how. None means that the option was not given."""

    listing: ProductList
    backends: Sequence[str]  # that take turns. Empty: the fleet's own
    layout: str | None
    objective: str
    repeats: int | None
    peak: float | None
    bandwidth: float | None


def with_backends(
    backend: Backends | None, fleet: dict[str, Any]
) -> tuple[FleetOptions, list[str]]:
    """The options that open the fleet, and the names of the backends that take turns on it."""
    names: list[str] = []
    code: dict[str, bytes] = {}
    for item in items_of(backend):
        if callable(item):
            from fleetsearch.backends.notebook_code import name_of, pack

            names.append(name_of(item, names))
            code[names[-1]] = pack(item)
        elif item not in names:
            check_backend(item)
            names.append(item)
    on_nvidia = [name for name, traits in BUILT_IN.items() if traits.needs_nvidia and name in names]
    if on_nvidia and any(traits_of(name).on_cpu for name in names):
        raise InputError("the cpu backend cannot take turns with the others on one device")
    first = next(iter(on_nvidia or names), None)
    options = FleetOptions(backend=first, code=code, **fleet)
    if names[1:] and not options.source.holds_load:
        raise InputError(f"the {first} backend cannot take turns with the others on one device")
    return options, names


def listed_products(
    sides: dict[str, SizesOption | None], shapes: Shapes | None, storage: str, options: FleetOptions
) -> tuple[ProductList, FleetOptions]:
    """The products to time, and the options to time them with.

    Text that names no file is taken as the name of a study, whose backend is then the default.
    """
    if not isinstance(shapes, str) or os.path.lexists(shapes) or any(sides.values()):
        return wanted_products(sides, shapes, MAX_SHAPES), options
    from fleetsearch.commands.earlier_runs import like_earlier
    from fleetsearch.storage.studies import load_study

    try:
        study = load_study(shapes, storage)
    except InputError as error:
        raise InputError(f"--shapes {shapes} is no file, and {error}") from None
    products = [Listed(m.shape, m.dtype, m.layout, m.batch) for m in study.measurements]
    if not products:
        raise InputError(f"the study {study.name!r} has no measured shape")
    same_backend = like_earlier(options, study.info.backend, study.info.dtype)
    if options.source.holds_load:  # then each product's own type can be asked for
        same_backend = replace(same_backend, dtype=options.dtype)
    return ProductList(list(dict.fromkeys(products))), same_backend


def apply_options(
    listing: ProductList, dtypes: Sequence[str], layout: str | None, batch: SizesOption | None
) -> None:
    """Replace the listing's types, layouts and batches with those that options give."""
    given: dict[str, Sequence[Any]] = {"dtype": dtypes, "layout": [layout] if layout else []}
    given["batch"] = [] if batch is None else parse_sizes("batch", batch)
    for name, values in given.items():
        if not values:
            continue
        listed = {getattr(product, name) for product in listing.products} - {None}
        cleared: dict[str, Any] = {name: None}
        products = [product._replace(**cleared) for product in listing.products]
        if listed and (len(values) != len(listed) or listed != set(values)):
            were = ", ".join(map(str, sorted(listed)[:NAMED_VALUES]))
            listing.note(f"--{name} replaces the {name} of --shapes ({were})")
        if len(listed) > 1:  # rows that differed only in this are now the same
            products = list(dict.fromkeys(products))
        check_count(len(products) * len(values), MAX_SHAPES)
        pairs = itertools.product(products, values)
        listing.products = [product._replace(**{name: value}) for product, value in pairs]
