"""What every measuring command does around its Python function."""

from collections.abc import Callable
from typing import Any, TypeVar

from typer import Context

from fleetsearch.cli.output import print_json
from fleetsearch.cli.progress import Progress
from fleetsearch.records.errors import Interrupted, RunError

T = TypeVar("T")


def run_and_show(
    function: Callable[..., T],
    context: Context,
    print_text: Callable[[T], None],
    document: Callable[[T], object] = lambda results: results,
) -> T:
    """Call a command's Python function and print its results, also those of a run cut short."""
    options = dict(context.params)
    as_json = options.pop("json")

    def show(results: Any) -> None:
        if as_json:
            print_json(document(results))
        else:
            print_text(results)

    try:
        with Progress() as watcher:
            results = function(watcher=watcher, **options)
    except (Interrupted, RunError) as error:
        is_empty = isinstance(error.results, list) and not error.results
        if error.results is not None and not is_empty:
            show(error.results)
        raise
    show(results)
    return results
