"""What an audit or a roofline takes from earlier runs: best shapes, a backend and a type."""

from dataclasses import replace

from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.offsets import top_trials
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.storage.studies import load_study


def from_study(
    name: str, url: str, count: int, options: FleetOptions
) -> tuple[list[Shape], FleetOptions]:
    """The sustained winner, the burst winner and the best trials, and how to run them."""
    study = load_study(name, url)
    figures = [study.headline.sustained, study.headline.burst] if study.headline else []
    winners = [figure.measurement for figure in figures if figure]
    shapes = list(dict.fromkeys(each.shape for each in [*winners, *top_trials(study)]))
    if not shapes:
        raise InputError(f"the study {study.name!r} has no measured shape")
    return shapes[:count], like_earlier(options, study.info.backend, study.info.dtype)


def like_earlier(options: FleetOptions, backend: str, dtype: str) -> FleetOptions:
    """Where the user names no backend or type, those of the earlier run."""
    if options.named_backend is None:
        if why := why_not_inherited(backend):
            raise InputError(f"the earlier run used the {backend} backend: {why}")
        options = replace(options, backend=backend)
    same = options.named_backend == backend
    return replace(options, dtype=options.dtype or dtype) if same else options


def why_not_inherited(backend: str) -> str | None:
    """Code is run, and a table read, only if the user names it, never because a file does."""
    try:
        FleetOptions(backend=backend)
    except InputError as error:
        return str(error)
    return None if traits_of(backend).built_in else "give --backend again"
