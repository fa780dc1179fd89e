"""The Python function of `fleetsearch search`."""

from typing import TYPE_CHECKING, Any

from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.dtype_names import dtype_names
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Layout
from fleetsearch.records.sizes import SizesOption, parse_sizes
from fleetsearch.storage.names import DEFAULT_STORAGE, check_study_name

if TYPE_CHECKING:
    from fleetsearch.records.progress import Watcher
    from fleetsearch.records.study import Study


def search(
    *,
    m: SizesOption | None = None,
    n: SizesOption | None = None,
    k: SizesOption | None = None,
    dtype: Any = None,
    sampler: str | None = None,
    seed: int = 0,
    trials: int | None = None,
    time: float | None = None,
    objective: str | None = None,
    layout: Layout | None = None,
    confirm: bool = True,
    peak: float | None = None,
    bandwidth: float | None = None,
    sm_count: int | None = None,
    study: str | None = None,
    same_program: bool = False,
    storage: str = DEFAULT_STORAGE,
    watcher: "Watcher | None" = None,
    **fleet: Any,
) -> "list[Study]":
    """Find the fastest shape, and return one Study for each type and device model.

    The arguments are the command's options; `fleet` takes those of FleetOptions. A RunError or
    KeyboardInterrupt that comes after some trials carries the studies as `results`.
    """
    given = {"m": m, "n": n, "k": k}
    axes = tuple(None if v is None else parse_sizes(name, v) for name, v in given.items())
    request = SearchRequest(
        axes,
        sampler=sampler,
        objective=objective,
        seed=seed,
        trials=trials,
        time=time,
        confirm=confirm,
        peak=peak,
        bandwidth=bandwidth,
        sm_count=sm_count,
        layout=layout,
        same_program=same_program and fleet.get("command") is not None,
    )
    dtypes = dtype_names(dtype)
    options = FleetOptions(dtype=next(iter(dtypes), None), **fleet)
    if dtypes[1:] and peak:
        raise InputError("--peak is that of one type, and --dtype has several")
    if dtypes[1:] and not options.source.holds_load and "{dtype}" not in (options.command or ""):
        raise InputError("several types need a backend that multiplies, or {dtype} in --command")
    if study is not None:
        check_study_name(study)
    from fleetsearch.commands.search.run import run_search

    return run_search(request, options, dtypes, study, storage, watcher)
