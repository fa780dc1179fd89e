"""The life of a search: check it against the studies that it continues, and search each type."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fleetsearch.commands.search import continuing
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.recording import sibling_name
from fleetsearch.measuring.run import Run
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.study import Stop, Study
from fleetsearch.samplers.space import rows_within
from fleetsearch.storage.studies import Storage


def run_search(
    request: SearchRequest,
    options: FleetOptions,
    dtypes: Sequence[str],
    name: str | None,
    url: str,
    watcher: Watcher | None,
) -> list[Study]:
    """`options` has the first of `dtypes`, if any was given."""
    connection, rows = Connection(options), None
    for other in dtypes[1:]:
        Connection(replace(options, dtype=other))  # for its checks
    layout = connection.choose_layout(request.layout)
    if connection.table is not None:
        rows = np.unique(connection.table[:, :3].astype(np.int64), axis=0)
        rows = rows_within(rows, request.axes)
    with Run(watcher) as run:
        storage = run.open_storage(url)
        names = _study_names(storage, name or storage.new_name("search"), dtypes)
        earlier = {dtype: storage.load(each) for dtype, each in names.items()}
        group = uuid.uuid4().hex
        for dtype, study in earlier.items():
            if study:
                if (kept := continuing.kept_options(study, options)) != options:
                    options, connection = kept, Connection(kept)
                layout = connection.choose_layout(request.layout, study.info.layout)
                continuing.check_request(study, request, replace(options, dtype=dtype), layout)
                group = study.info.group or group
        request = replace(request, layout=layout, group=group)
        first = next(iter(names))
        connection.falls_back = True
        connection.continued = continuing.work_by_model(storage, names[first])
        fleet = run.connect(connection).fleet

        from fleetsearch.commands.search.campaign import Campaign  # Optuna loads as the GPUs open

        campaigns: list[Campaign] = []
        problems = []
        for dtype, its_name in names.items():
            with run.stoppable():
                if campaigns:
                    continued = continuing.work_by_model(storage, its_name)
                    fleet.reopen(replace(fleet.setup, dtype=dtype, continued=continued))
                campaigns.append(Campaign(fleet, storage, its_name, earlier[dtype], request, rows))
                try:
                    campaigns[-1].run()
                    problem = _problem(campaigns[-1].studies, request.confirm)
                except (InputError, RunError) as error:
                    if len(names) == 1:
                        raise
                    problem = str(error)  # one type's trouble need not be the next one's
                if problem:
                    problems.append(f"{dtype}: {problem}" if len(names) > 1 else problem)
            if run.stop:
                break
        for campaign in campaigns[:-1]:
            campaign.heed_wrong_answers()
        run.results = studies = [study for campaign in campaigns for study in campaign.studies]
        if problems and len(names) == 1:
            run.fail(problems[0])
        elif problems:
            run.stop = run.stop or RunError("; ".join(problems))
    return studies


def _study_names(storage: Storage, name: str, dtypes: Sequence[str]) -> dict[str | None, str]:
    """Hold a study's name for each type. NAME is the first type's, or that of the one it has."""
    storage.hold(name)
    if len(dtypes) <= 1:
        return {next(iter(dtypes), None): name}
    own = stored.dtype if (stored := storage.infos().get(name)) else dtypes[0]
    names: dict[str | None, str] = {}
    for dtype in dtypes:
        names[dtype] = name if dtype == own else sibling_name(name, dtype)
        storage.hold(names[dtype])
    return names


def _problem(studies: list[Study], confirm: bool) -> str | None:
    """Why the search must end with status 1, if it must."""
    if not any(study.measurements for study in studies):
        faults = [incident for study in studies for incident in study.incidents]
        last = f": the last fault was {faults[-1]}" if faults else ""
        return f"nothing could be measured{last}"
    if all(study.stop_reason == Stop.NO_DEVICE for study in studies):
        return "no device is left"
    if confirm and not any(study.headline and study.headline.burst for study in studies):
        notes = [note for study in studies if study.headline for note in study.headline.notes]
        return "no figure could be confirmed" + (f": {notes[-1]}" if notes else "")
    return None
