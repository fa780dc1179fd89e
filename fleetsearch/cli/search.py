"""The `search` command."""

from typing import Annotated, Any

from typer import Option

from fleetsearch.cli.options import Json, K, M, N, Peak, StorageUrl, with_fleet_options
from fleetsearch.cli.progress import Progress
from fleetsearch.model.errors import Interrupted, RunError
from fleetsearch.study import search as api
from fleetsearch.study.plan import DEFAULT_STORAGE, SAMPLERS


@with_fleet_options
def search(
    m: M = None,
    n: N = None,
    k: K = None,
    trials: Annotated[
        int | None, Option(help="Completed trials that the study should hold.")
    ] = None,
    time: Annotated[
        float | None, Option(help="Stop searching after this long.", metavar="SECONDS")
    ] = None,
    sampler: Annotated[
        str | None, Option(help=f"{', '.join(SAMPLERS)}.  [default: guided]", metavar="NAME")
    ] = None,
    seed: Annotated[int, Option(help="The sampler's seed.")] = 0,
    objective: Annotated[
        str | None, Option(help="burst or sustained.  [default: burst]", metavar="RATE")
    ] = None,
    confirm: Annotated[bool, Option(help="Measure the finalists afresh for a headline.")] = True,
    peak: Peak = None,
    bandwidth: Annotated[
        float | None, Option(help="The device's memory bandwidth in GB/s.")
    ] = None,
    sm_count: Annotated[int | None, Option(help="The device's number of SMs.")] = None,
    study: Annotated[
        str | None, Option(help="Name the study, and continue it if it exists.", metavar="NAME")
    ] = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    json: Json = False,
    **fleet: Any,
) -> None:
    """Find the M, N and K at which each device multiplies fastest.

    With neither --trials nor --time, the search stops when more trials are unlikely to gain.
    """
    try:
        with Progress() as watcher:
            studies = api.search(
                m=m,
                n=n,
                k=k,
                trials=trials,
                time=time,
                sampler=sampler,
                seed=seed,
                objective=objective,
                confirm=confirm,
                peak=peak,
                bandwidth=bandwidth,
                sm_count=sm_count,
                study=study,
                storage=storage,
                watcher=watcher,
                **fleet,
            )
    except (Interrupted, RunError) as error:
        if error.results:
            _show(error.results, storage, json)
        raise
    _show(studies, storage, json)


def _show(studies: Any, storage: str, json: bool) -> None:
    from fleetsearch.cli.output import print_json
    from fleetsearch.cli.summary import print_study, study_document

    if json:
        print_json({"studies": [study_document(study) for study in studies]})
    else:
        for study in studies:
            print_study(study, storage)
