"""Checking the options that the audit and the roofline share, before any heavy import."""

from dataclasses import replace

from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.errors import InputError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import SizesOption
from fleetsearch.storage.names import check_study_name
from fleetsearch.tables.named_shapes import Shapes, wanted_products
from fleetsearch.tables.products import Listed


def plain_shapes(
    sides: dict[str, SizesOption | None],
    shapes: Shapes | None,
    most: int,
    study: str | None,
    name: str | None,
    options: FleetOptions,
    watcher: Watcher | None = None,
) -> tuple[list[Shape], FleetOptions]:
    """The shapes that the user named, each once, and the options with the type of their file.

    These commands run single products of one type in layout nt, and refuse a file with others.
    """
    for each in (study, name):
        if each is not None:
            check_study_name(each)
    if all(each is None for each in (*sides.values(), shapes)):
        return [], options
    if study is not None:
        raise InputError("give shapes or --study, not both")
    listing = wanted_products(sides, shapes, most)
    for product in listing.products:
        _check_plain(product)
    dtypes = sorted({product.dtype for product in listing.products if product.dtype})
    if options.dtype and dtypes not in ([], [options.dtype]):
        listing.note(f"--dtype {options.dtype} replaces the {', '.join(dtypes)} of --shapes")
    elif dtypes[1:] or (dtypes and options.command and "{dtype}" not in options.command):
        raise InputError(f"--shapes has {', '.join(dtypes)}: name the one to run with --dtype")
    elif dtypes:
        options = replace(options, dtype=dtypes[0])
    for note in listing.notes:
        (watcher or Watcher()).note(note)
    return list(dict.fromkeys(product.shape for product in listing.products)), options


def _check_plain(product: Listed) -> None:
    if (product.batch or 1) > 1:
        other = f"a batch of {product.batch}"
    elif product.layout not in (None, "nt"):
        other = f"layout {product.layout}"
    else:
        return
    raise InputError(
        f"--shapes has {product.shape} in {other}, and this command runs single products in "
        "layout nt: keep only such rows, or time them with `fleetsearch measure`"
    )
