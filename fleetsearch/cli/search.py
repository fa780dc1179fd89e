"""The `search` command."""

from functools import partial
from typing import Annotated, Any

from typer import Context, Option

from fleetsearch.cli.options import (
    Bandwidth,
    Dtypes,
    Json,
    K,
    M,
    N,
    Peak,
    StorageUrl,
    with_fleet_options,
)
from fleetsearch.cli.running import run_and_show
from fleetsearch.commands.search import command as api
from fleetsearch.commands.search.request import SAMPLERS
from fleetsearch.storage.names import DEFAULT_STORAGE


@with_fleet_options
def search(
    context: Context,
    m: M = None,
    n: N = None,
    k: K = None,
    dtype: Dtypes = None,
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
    layout: Annotated[
        str | None, Option("--layout", help="nt, nn or tn.  [default: nt]", metavar="LAYOUT")
    ] = None,
    confirm: Annotated[bool, Option(help="Measure the finalists afresh for a headline.")] = True,
    peak: Peak = None,
    bandwidth: Bandwidth = None,
    sm_count: Annotated[int | None, Option(help="The device's number of SMs.")] = None,
    study: Annotated[
        str | None, Option(help="Name the study, and continue it if it exists.", metavar="NAME")
    ] = None,
    same_program: Annotated[
        bool, Option("--same-program", help="Continue a study although --command has changed.")
    ] = False,
    storage: StorageUrl = DEFAULT_STORAGE,
    json: Json = False,
) -> None:
    """Find the M, N and K at which each device multiplies fastest.

    With neither --trials nor --time, the search stops when more trials are unlikely to gain.
    """
    run_and_show(api.search, context, partial(_print, storage=storage), _document)


def _print(studies: Any, storage: str) -> None:
    from fleetsearch.cli.summary import print_study, print_summary

    for study in studies:
        print_study(study, storage)
    print_summary(studies)


def _document(studies: Any) -> object:
    from fleetsearch.cli.summary import study_document

    return {"studies": [study_document(study) for study in studies]}
