"""`fleetsearch roofline`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fleetsearch.commands.shape_options import plain_shapes
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import Sizes
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.named_shapes import Shapes

if TYPE_CHECKING:
    from fleetsearch.commands.roofline.roofs import RoofFinder
    from fleetsearch.fleet.dispatch import Fleet
    from fleetsearch.records.progress import Watcher
    from fleetsearch.records.roofline import Roofline
    from fleetsearch.storage.studies import Storage

MAX_SHAPES = 1000
STUDY_SHAPES = 5


def roofline(
    *,
    m: Sizes | None = None,
    n: Sizes | None = None,
    k: Sizes | None = None,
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
    if study is not None:
        from fleetsearch.commands.earlier_runs import from_study

        given, options = from_study(study, storage, STUDY_SHAPES, options)
    return _run(options, given, name, storage, watcher)


def _run(
    options: FleetOptions,
    shapes: list[Shape],
    name: str | None,
    url: str,
    watcher: "Watcher | None",
) -> "list[Roofline]":
    from fleetsearch.commands.roofline.roofs import RoofFinder
    from fleetsearch.fleet.connect import Connection
    from fleetsearch.measuring.bench import why_no_figure
    from fleetsearch.measuring.recording import free_name
    from fleetsearch.measuring.run import Run
    from fleetsearch.storage.studies import Storage

    connection = Connection(options, gpu_backend="cublas")
    finders: list[RoofFinder] = []
    with Run() as run:
        storage = run.enter_context(Storage(url))
        name = free_name(storage, name, "roofline")
        bench = run.connect(connection, watcher)
        with run.stoppable():  # on each model's first card, or the next if that one fails
            for card in bench.open():
                if not any(f.trusted and f.device.model == card.device.model for f in finders):
                    finders.append(RoofFinder(bench, card))
                    finders[-1].run(shapes, connection.table)
        kept = [f for f in finders if f.trusted and (f.roofline.compute or f.roofline.sweep)]
        passed_over = [why_no_figure(f.card) for f in finders if not f.trusted]
        run.results = found = [finder.roofline for finder in kept]
        if not any(each.compute for each in found):
            whys = passed_over or [note for f in finders for note in f.roofline.notes]
            run.fail(f"no roof could be measured: {'; '.join(whys)}")
        for each in found:
            each.notes += [*passed_over, *bench.fleet.unserved]
        _store(storage, name, bench.fleet, kept, run.stop_reason)
    return found


def _store(
    storage: "Storage", name: str, fleet: "Fleet", finders: "list[RoofFinder]", stop_reason: str
) -> None:
    """A study for each model. The first also accounts for the cards that supplied none."""
    from fleetsearch.measuring.provenance import study_info
    from fleetsearch.measuring.recording import Recording, sibling_name

    for finder in finders:
        found, model, first = finder.roofline, finder.device.model, finder is finders[0]
        info = study_info("roofline", fleet.setup, finder.device)
        method = {key: text for key, text in info.method.items() if key in _SHARED_METHOD}
        info = replace(info, method=method | (_METHOD if found.sweep else {}))
        found.study, found.label = name if first else sibling_name(name, model), info.label
        others = {each.device.model for each in finders} - {model}
        cards = [
            c
            for c in fleet.cards
            if c.device.model == model or (first and c.device.model not in others)
        ]
        uuids = {card.device.uuid for card in cards}
        recording = Recording(storage, found.study, info)
        recording.add_trials(finder.measurements)
        recording.save(found, cards, [i for i in fleet.incidents if i.card in uuids], stop_reason)


_SHARED_METHOD = "timing", "answers", "burst"
_METHOD = {
    "roofs": (
        "A compute roof is the burst rate of the best of a few large shapes, measured afresh. A "
        "bandwidth is a copy's bytes, read and written, over its time: the memory's from sizes far "
        "beyond the cache, and the cache's from sizes within it."
    )
}
