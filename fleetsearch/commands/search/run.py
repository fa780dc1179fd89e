"""The life of a search: check it against the study that it continues, connect, and search."""

from dataclasses import replace

import numpy as np

from fleetsearch.commands.search.continuing import check_program, check_same
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.run import Run
from fleetsearch.records.progress import Watcher
from fleetsearch.records.study import Stop, Study
from fleetsearch.samplers.space import rows_within


def run_search(
    request: SearchRequest,
    options: FleetOptions,
    name: str | None,
    url: str,
    watcher: Watcher | None,
) -> list[Study]:
    connection, rows = Connection(options), None
    layout = connection.choose_layout(request.layout)
    if connection.table is not None:
        rows = np.unique(connection.table[:, :3].astype(np.int64), axis=0)
        rows = rows_within(rows, request.axes)
    with Run(watcher) as run:
        storage = run.open_storage(url)
        name = storage.new_name("search") if name is None else name
        storage.hold(name)
        if earlier := storage.load(name):
            layout = connection.choose_layout(request.layout, earlier.info.layout)
            check_same(earlier, kind="search", backend=connection.backend, dtype=options.dtype)
            check_same(earlier, objective=request.objective, layout=layout)
            if not request.same_program:
                check_program(earlier, options.command)
        fleet = run.connect(connection).fleet
        from fleetsearch.commands.search.campaign import Campaign  # Optuna loads as the GPUs open

        campaign = Campaign(fleet, storage, name, earlier, replace(request, layout=layout), rows)
        with run.stoppable():
            campaign.run()
        run.results = campaign.studies
        if problem := _problem(campaign.studies, request.confirm):
            run.fail(problem)
    return campaign.studies


def _problem(studies: list[Study], confirm: bool) -> str | None:
    """Why the search must end with status 1, if it must."""
    if not any(study.measurements for study in studies):
        faults = [incident for study in studies for incident in study.incidents]
        return "nothing could be measured" + (
            f": the last fault was {faults[-1]}" if faults else ""
        )
    if all(study.stop_reason == Stop.NO_DEVICE for study in studies):
        return "no device is left"
    if confirm and not any(study.headline and study.headline.burst for study in studies):
        notes = [note for study in studies if study.headline for note in study.headline.notes]
        return "no figure could be confirmed" + (f": {notes[-1]}" if notes else "")
    return None
