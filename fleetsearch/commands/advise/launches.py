"""How a workload's products are put to a device: as the model runs them, or as nearly as it can."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from fleetsearch.commands.advise.records import TimedAs
from fleetsearch.commands.advise.workload import Use
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout, Shape

if TYPE_CHECKING:
    from fleetsearch.measuring.bench import Bench

# Where the default backend has no groups. Torch's kernel comes first, since models run on it.
GROUPING_BACKENDS = ("torch", "numba")


class Launch(NamedTuple):
    gemm: Gemm
    repeats: int  # that make up one use
    timed_as: TimedAs


class Lender(NamedTuple):
    """The backend that times grouped products. None is the fleet's own."""

    backend: str | None
    can: Abilities


@dataclass(frozen=True)
class Launches:
    can: Abilities
    lender: Lender
    layout: Layout | None = None  # the only one in which the backend can be asked

    def of(self, use: Use) -> Launch:
        """Scouting, so that every size meets the same few kernels, as in a library."""
        layout, (backend, lent) = self.layout or use.layout, self.lender
        one = Gemm(use.shape, layout, scouting=True)
        if use.count == 1:
            return Launch(one, 1, "one product")
        if use.ragged and lent.groups and layout in lent.layouts:
            shape = use.shape._replace(m=use.count * use.shape.m)
            groups = (use.shape.m,) * use.count
            return Launch(Gemm(shape, layout, backend, groups=groups, scouting=True), 1, "grouped")
        if self.can.batches:
            batch = Gemm(use.shape, layout, batch=use.count, scouting=True)
            return Launch(batch, 1, "a batch, not grouped" if use.ragged else "a batch")
        return Launch(one, use.count, "separate products")


def find_lender(bench: "Bench", device: Device) -> Lender:
    """The first backend that really runs a grouped product on this model of device."""
    for backend in () if device.can.groups else GROUPING_BACKENDS:
        probe = Gemm(Shape(128, 128, 128), backend=backend, groups=(64, 64), scouting=True)
        turns = Turns(device.model, (probe,), 1)
        bench.run([turns], f"looking for grouped products in {backend}")
        if turns.believed():
            return Lender(backend, bench.device(device.model, backend).can)
    return Lender(None, device.can)
