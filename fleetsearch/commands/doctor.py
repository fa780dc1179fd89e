"""`fleetsearch doctor`: the devices, the versions, and one checked product on each device."""

import platform
from dataclasses import dataclass, field
from importlib import metadata
from typing import TYPE_CHECKING, Any

from fleetsearch import __version__
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.errors import RunError
from fleetsearch.records.faults import Declined
from fleetsearch.records.shape import Shape

if TYPE_CHECKING:
    from fleetsearch.measuring.bench import Bench
    from fleetsearch.records.device import Device
    from fleetsearch.records.progress import Watcher

LIBRARIES = ("ray", "optuna", "numpy", "numba-cuda", "cuda-bindings", "nvmath-python", "torch")
SELF_TEST = Shape(528, 400, 272)  # ragged for every tile, and aligned for every type


@dataclass(frozen=True)
class SelfTest:
    """Whether one device ran a checked product."""

    device: "Device"
    passed: bool
    detail: str


@dataclass
class Diagnosis:
    """What `doctor` returns."""

    versions: dict[str, str]
    backend: str | None = None
    devices: list[SelfTest] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def doctor(*, watcher: "Watcher | None" = None, **fleet: Any) -> Diagnosis:
    """Try the whole path that a search takes. What is wrong is returned, not raised."""
    options = FleetOptions(**fleet)
    from fleetsearch.fleet.connect import Connection
    from fleetsearch.measuring.run import Run

    diagnosis = Diagnosis({"fleetsearch": __version__, "python": platform.python_version()})
    for name in LIBRARIES:
        found = next(iter(metadata.distributions(name=name)), None)
        diagnosis.versions[name] = found.version if found else "not installed"
    try:
        connection = Connection(options)
        table = connection.table
        shape = SELF_TEST if table is None else Shape(*map(int, table[0, :3]))
        with Run(watcher) as run:
            bench = run.connect(connection, [shape])
            diagnosis.backend = bench.fleet.setup.backend
            diagnosis.problems += [f"{host} has not joined" for host in bench.fleet.missing_hosts]
            diagnosis.devices = _self_tests(bench, shape)
            diagnosis.problems += bench.fleet.plans.notes() + bench.fleet.unserved
            backends = dict.fromkeys(device.backend for device in bench.devices.values())
            diagnosis.backend = ", ".join(backends)
    except RunError as error:
        diagnosis.problems.append(str(error))
    diagnosis.problems += [f"{t.device}: {t.detail}" for t in diagnosis.devices if not t.passed]
    return diagnosis


def _self_tests(bench: "Bench", shape: Shape) -> list[SelfTest]:
    from fleetsearch.records.results import Gemm
    from fleetsearch.worker.work import QUICK

    devices = [card.device for card in bench.open()]
    jobs = [bench.jobs.samples(Gemm(shape, d.can.usual_layout), QUICK, d) for d in devices]
    ended = {job.card: job for job in bench.fleet.run(jobs)}
    tests = []
    for card in bench.fleet.cards:
        job = ended.get(card.device.uuid)
        if job and isinstance(job.value, Declined):
            tests.append(SelfTest(card.device, False, job.value.reason))
        elif job and job.passed and not job.failures:
            answer = "the answer is right" if job.value[0].checked else "answers not checked"
            tests.append(SelfTest(card.device, True, f"{shape} ran, {answer}"))
        else:
            faults = [str(failure.incident.fault) for failure in job.failures] if job else []
            tests.append(
                SelfTest(card.device, False, card.reason or "; ".join(faults) or card.state)
            )
    return tests
