"""`fleetsearch search`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.shape import Layout
from fleetsearch.records.sizes import Sizes, parse_axis
from fleetsearch.storage.names import DEFAULT_STORAGE, check_study_name

if TYPE_CHECKING:
    from fleetsearch.records.progress import Watcher
    from fleetsearch.records.study import Study


def search(
    *,
    m: Sizes | None = None,
    n: Sizes | None = None,
    k: Sizes | None = None,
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
    """Find the fastest shape, and return one Study for each device model in the fleet.

    The arguments are the command's options; `fleet` takes those of FleetOptions. A RunError or
    KeyboardInterrupt that comes after some trials carries the studies as `results`.
    """
    given = {"m": m, "n": n, "k": k}
    axes = tuple(None if v is None else parse_axis(name, v) for name, v in given.items())
    request = SearchRequest(
        axes,
        sampler,
        objective,
        seed,
        trials,
        time,
        confirm,
        peak,
        bandwidth,
        sm_count,
        layout,
        same_program,
    )
    options = FleetOptions(**fleet)
    if study is not None:
        check_study_name(study)
    return _run(request, options, study, storage, watcher)


def _run(
    request: SearchRequest,
    options: FleetOptions,
    name: str | None,
    url: str,
    watcher: "Watcher | None",
) -> "list[Study]":
    import numpy as np

    from fleetsearch.fleet.connect import Connection
    from fleetsearch.measuring.run import Run
    from fleetsearch.samplers.space import rows_within
    from fleetsearch.storage.studies import Storage

    connection, rows = Connection(options), None
    if connection.recording:
        layout = connection.recording.named("layout", request.layout)
        request = replace(request, layout=cast("Layout | None", layout))
    if connection.table is not None:
        rows = rows_within(
            np.unique(connection.table[:, :3].astype(np.int64), axis=0), request.axes
        )
    with Run() as run:
        storage = run.enter_context(Storage(url))
        from fleetsearch.commands.search.continuing import check_program, check_same

        name = storage.new_name("search") if name is None else name
        storage.hold(name)
        if earlier := storage.load(name):
            check_same(earlier, kind="search", backend=connection.backend, dtype=options.dtype)
            check_same(earlier, objective=request.objective, layout=request.layout)
            if not request.same_program:
                check_program(earlier, options.command)
        fleet = run.connect(connection, watcher).fleet
        from fleetsearch.commands.search.campaign import Campaign  # while the workers start

        campaign = Campaign(fleet, storage, name, earlier, request, rows)
        with run.stoppable():
            campaign.run()
        run.results = campaign.studies
        if problem := _problem(campaign.studies, request.confirm):
            run.fail(problem)
    return campaign.studies


def _problem(studies: "list[Study]", confirm: bool) -> str | None:
    if not any(study.measurements for study in studies):
        last = [f": the last fault was {i}" for study in studies for i in study.incidents[-1:]]
        return f"nothing could be measured{''.join(last[-1:])}"
    if all(study.stop_reason == "no device was left" for study in studies):
        return "no device is left"
    if confirm and not any(study.headline and study.headline.burst for study in studies):
        notes = [note for study in studies if study.headline for note in study.headline.notes]
        return f"no figure could be confirmed{''.join(f': {note}' for note in notes[-1:])}"
    return None
