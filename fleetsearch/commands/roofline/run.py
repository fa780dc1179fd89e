"""The life of a `roofline`: measure each model's median card, and store a study for each."""

from dataclasses import replace

import numpy as np

from fleetsearch.commands.earlier_runs import from_study
from fleetsearch.commands.roofline.roofs import RoofFinder
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.hardware.workloads import heavy_shapes
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.notes import card_notes
from fleetsearch.measuring.provenance import study_info
from fleetsearch.measuring.recording import Recording, free_name, sibling_name
from fleetsearch.measuring.run import Run
from fleetsearch.records.backend_traits import VENDOR_BACKEND
from fleetsearch.records.progress import Watcher
from fleetsearch.records.results import Gemm
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.shape import Shape
from fleetsearch.storage.studies import Storage

STUDY_SHAPES = 5

_SHARED_METHOD = "timing", "answers", "burst"
_ROOFS_METHOD = (
    "A compute roof is the burst rate of the best of a few large shapes, measured afresh. A "
    "bandwidth is a copy's bytes, read and written, over its time: the memory's from sizes far "
    "beyond the cache, and the cache's from sizes within it."
)


def run_roofline(
    options: FleetOptions,
    shapes: list[Shape],
    study: str | None,
    name: str | None,
    url: str,
    watcher: Watcher | None,
) -> list[Roofline]:
    if study is not None:
        shapes, options = from_study(study, url, STUDY_SHAPES, options)
    connection = Connection(options, gpu_backend=VENDOR_BACKEND)
    finders: dict[str, RoofFinder] = {}  # each model's latest
    with Run(watcher) as run:
        storage = run.open_storage(url)
        name = free_name(storage, name, "roofline")
        bench = run.connect(connection)
        with run.stoppable():
            bench.open()
            bench.warm_up()
            for model in bench.devices:
                _measure_model(bench, model, shapes, connection.table, finders)
        trusted = [finder for finder in finders.values() if finder.trusted]
        kept = [finder for finder in trusted if finder.roofline.compute or finder.roofline.sweep]
        run.results = found = [finder.roofline for finder in kept]
        if not any(each.compute for each in found):
            whys = [note for finder in trusted for note in finder.roofline.notes] + card_notes(
                bench
            )
            run.fail(f"no roof could be measured: {'; '.join(whys)}")
        for each in found:
            each.notes += card_notes(bench)
        _store(storage, name, bench.fleet, kept, run.stop_reason)
    return found


def _measure_model(
    bench: Bench,
    model: str,
    shapes: list[Shape],
    table: np.ndarray | None,
    finders: dict[str, RoofFinder],
) -> None:
    """Measure the median card, and start afresh on another if that one cannot be trusted."""
    device = bench.devices[model]
    rated_on = Gemm((shapes or heavy_shapes(device, table))[0], device.can.usual_layout)
    tried: set[str] = set()
    while untried := [c for c in bench.suppliers(model, rated_on) if c.device.uuid not in tried]:
        tried.add(untried[0].device.uuid)
        finders[model] = finder = RoofFinder(bench, untried[0])
        finder.run(shapes, table)
        if finder.trusted:
            return


def _store(
    storage: Storage, name: str, fleet: Fleet, finders: list[RoofFinder], stop_reason: str
) -> None:
    """Store a study for each model. The first also accounts for the models that supplied none."""
    stored_models = {finder.device.model for finder in finders}
    for finder in finders:
        found, model, is_first = finder.roofline, finder.device.model, finder is finders[0]
        info = study_info("roofline", fleet.setup, finder.device)
        method = {key: text for key, text in info.method.items() if key in _SHARED_METHOD}
        info = replace(info, method=method | ({"roofs": _ROOFS_METHOD} if found.sweep else {}))
        found.study, found.label = name if is_first else sibling_name(name, model), info.label
        cards = [
            card
            for card in fleet.cards
            if card.device.model == model or (is_first and card.device.model not in stored_models)
        ]
        uuids = {card.device.uuid for card in cards}
        recording = Recording(storage, found.study, info)
        recording.add_trials(finder.measurements)
        recording.save(found, cards, [i for i in fleet.incidents if i.card in uuids], stop_reason)
