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
    """A study's best shapes, its winners first, and the options that run them as it did."""
    study = load_study(name, url)
    figures = [study.headline.sustained, study.headline.burst] if study.headline else []
    winners = [figure.measurement for figure in figures if figure]
    shapes = list(dict.fromkeys(each.shape for each in [*winners, *top_trials(study)]))
    if not shapes:
        raise InputError(f"the study {study.name!r} has no measured shape")
    return shapes[:count], like_earlier(options, study.info.backend, study.info.dtype)


def like_earlier(options: FleetOptions, backend: str, dtype: str) -> FleetOptions:
    """The options, with the earlier run's backend and type where the user names none."""
    if options.named_backend is None:
        if why := why_not_inherited(backend):
            raise InputError(f"the earlier run used the {backend} backend: {why}")
        options = replace(options, backend=backend)
    same = options.named_backend == backend
    return replace(options, dtype=options.dtype or dtype) if same else options


def why_not_inherited(backend: str) -> str | None:
    """Why a stored run's backend cannot be reused unasked, or None if it can.

    Code is run, and a table is read, only because the user names it, never because a file does.
    """
    try:
        FleetOptions(backend=backend)
    except InputError as error:
        return str(error)
    return None if traits_of(backend).built_in else "give --backend again"
