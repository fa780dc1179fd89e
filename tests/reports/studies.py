"""Made-up studies, stored through the product's own Storage and Writer."""

from dataclasses import replace

import numpy as np

from fleetsearch.hardware.figures import figure
from fleetsearch.measuring.provenance import study_info
from fleetsearch.records.audit import Audit, CardAudit
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import Fault, FaultKind
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Measurement
from fleetsearch.records.roofline import Explained, Roofline, Transfer
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import (
    Card,
    CardState,
    Finalist,
    Headline,
    Incident,
    Study,
    Trial,
    Verdict,
)
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.storage.studies import Storage
from tests.modelled import Model

H100 = "NVIDIA H100 80GB HBM3"
SIZES = range(16, 8193, 16)
WINNER = Shape(4096, 4096, 8192)
BURST, SUSTAINED = 701.5, 612.5
# Ends an element, a script and a comment, and is a formula, a plotly tag and a template besides.
AWKWARD = "=1+1</script><!--<b id=x>&amp;\"'{{7*7}}%{y}"


def devices(count, host="node", model=H100, kind="gpu"):
    facts = {"sm_count": 132, "max_clock_mhz": 1980.0} if kind == "gpu" else {}
    if kind == "replay":
        facts["can"] = Abilities(layouts=("nt",), any_shape=False)
    return [
        Device(f"GPU-{i:08x}", model, "bf16", kind, f"{host}{i // 8}", i % 8, **facts)
        for i in range(count)
    ]


def measured(shape, tflops, device, **more):
    values = {"error": 0.004, "samples": 10, "checked": True, "reading": Reading(1755.0, 650, 60)}
    seconds = shape.operations / tflops / 1e12
    return Measurement(shape, "cublas", "bf16", device.uuid, seconds, **values | more)


def empty(kind, name, fleet):
    info = study_info(kind, Setup("cublas"), fleet[0])
    cards = {device.uuid: Card(device, CardState.READY) for device in fleet}
    return Study(name, info, cards=cards, stop_reason="it was complete")


def search(name="s", trials=60, speeds=(1, 1, 1, 1), confirmed=True, **device):
    fleet, rng = devices(len(speeds), **device), np.random.default_rng(0)
    study, model = empty("search", name, fleet), Model(tflops=720, speeds=list(speeds))
    study.info = replace(study.info, reference=Shape(4096, 4096, 4096))
    study.stop_reason = f"it holds {trials} trials"
    for number in range(trials):
        shape, i = Shape(*map(int, rng.choice(SIZES, 3))), number % len(fleet)
        tflops = model.rate(shape, i) * shape.operations / (shape.operations + 4e9)
        result = measured(shape, tflops, fleet[i])
        study.trials.append(Trial(number, shape, 1e9, 1e9 + 1, result, 690.0 * speeds[i]))
    if confirmed:
        pairs = list(zip(fleet, speeds, strict=True))
        bursts = [measured(WINNER, BURST * speed, d) for d, speed in pairs]
        held = [measured(WINNER, SUSTAINED * speed, d, settled=True) for d, speed in pairs]
        figures = (figure(each[0], fleet[0], study.info.peak_tflops) for each in (bursts, held))
        study.headline = Headline(*figures, [Finalist(WINNER, "cublas", 699.0)], bursts + held)
    return study


def add_failure(study, message="CUDA error 700", verdict=Verdict.SHAPE):
    device, number = next(iter(study.cards.values())).device, len(study.trials)
    shape, fault = Shape(8 + number, 8, 8), Fault(FaultKind.POISONED, message, 700)
    study.incidents.append(Incident(device.uuid, device.name, shape, fault, 1e9, verdict))
    study.trials.append(Trial(number, shape, 1e9, 1e9 + 1, verdict=verdict, fault=message))
    return study


def audit(name="a", count=16, reason="13.0% below the median of like cards", **device):
    fleet, rng = devices(count, **device), np.random.default_rng(0)
    cards = [
        CardAudit(d, "pass", [], 600 * s, s, 3000 * s, True, Reading(1500.0, 690, 66))
        for d, s in zip(fleet, rng.normal(1, 0.01, count).tolist(), strict=True)
    ]
    cards[1] = replace(cards[1], verdict="fail", reasons=[reason], tflops=522.0, of_median=0.87)
    cards[2] = CardAudit(fleet[2], "untested", ["it hung"])
    study = empty("audit", name, fleet)
    findings = [f"expected {count + 1} cards, found {count}"]
    study.sections["audit"] = Audit(False, cards, findings, {fleet[0].model: [WINNER]}, name)
    return study


def roofline(name="r", tflops=750.0, dtype="bf16", **device):
    (card,) = fleet = devices(1, **device)
    best = replace(measured(WINNER, tflops, card), dtype=dtype)
    sweep = [Transfer("copy", 2**p, 5500.0 if p < 25 else 2950.0) for p in range(20, 31)]
    operators = [Transfer("row sum", 2**30, 2900.0, 0.983)]
    study = empty("roofline", name, fleet)
    shapes = [Explained(measured(Shape(16, 4096, 4096), 40.0, card), 15.9, 46.9, "memory-bound")]
    study.sections["roofline"] = Roofline(
        card, {dtype: best}, 2950.0, 5500.0, sweep, operators, shapes=shapes
    )
    return study


def store(study, url=DEFAULT_STORAGE):
    with Storage(url) as storage:
        stored = replace(study, info=storage.create(study.name, study.info).info, incidents=[])
        writer = storage.writer(stored)
        writer.set_axes([SIZES] * 3)
        for trial in study.trials:
            writer.save_trial(trial)
        for incident in study.incidents:
            writer.save_incident(incident)
        writer.save("cards", "headline", "sections", "stop_reason")
    return study
