"""The Python function of `fleetsearch roofline`."""

from typing import TYPE_CHECKING, Any

from fleetsearch.commands.shape_options import plain_shapes
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.sizes import SizesOption
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.named_shapes import Shapes

if TYPE_CHECKING:
    from fleetsearch.records.progress import Watcher
    from fleetsearch.records.roofline import Roofline

MAX_SHAPES = 1000


def roofline(
    *,
    m: SizesOption | None = None,
    n: SizesOption | None = None,
    k: SizesOption | None = None,
    shapes: Shapes | None = None,
    study: str | None = None,
    name: str | None = None,
    storage: str = DEFAULT_STORAGE,
    watcher: "Watcher | None" = None,
    **fleet: Any,
) -> "list[Roofline]":
    """Measure the ceilings on one card of each model, and say what limits any given shapes.

    The arguments are the command's options; `fleet` takes those of FleetOptions. A RunError or
    KeyboardInterrupt that comes after some measurements carries the rooflines as `results`.
    """
    options = FleetOptions(**fleet)
    sides = {"m": m, "n": n, "k": k}
    given, options = plain_shapes(sides, shapes, MAX_SHAPES, study, name, options, watcher)
    from fleetsearch.commands.roofline.run import run_roofline

    return run_roofline(options, given, study, name, storage, watcher)
