"""How a workload's products are put to a device: as the model runs them, or as nearly as it can."""

from dataclasses import dataclass
from typing import NamedTuple

from fleetsearch.commands.advise.records import TimedAs
from fleetsearch.commands.advise.workload import Use
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.backend_traits import OWN_BACKEND
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout, Shape

# Where the default backend has no groups. Torch's kernel comes first, since models run on it.
GROUPING_BACKENDS = ("torch", OWN_BACKEND)


class TimedLaunch(NamedTuple):
    """The product that is timed for one Use."""

    gemm: Gemm
    repeats: int  # that make up one use
    timed_as: TimedAs


class GroupingBackend(NamedTuple):
    """The backend that times grouped products. None is the fleet's own."""

    backend: str | None
    can: Abilities


@dataclass(frozen=True)
class Launches:
    """The kinds of launch that a device model can time."""

    can: Abilities
    grouping: GroupingBackend
    layout: Layout | None = None  # the only one in which the backend can be asked

    def of(self, use: Use) -> TimedLaunch:
        """The launch that comes nearest to how the model runs this use.

        It keeps to the stock kernels, so that all sizes meet the same few, as they would in a
        library.
        """
        layout, (backend, its_abilities) = self.layout or use.layout, self.grouping
        one = Gemm(use.shape, layout, stock_only=True)
        if use.count == 1:
            return TimedLaunch(one, 1, "one product")
        if use.ragged and its_abilities.groups and layout in its_abilities.layouts:
            shape = use.shape._replace(m=use.count * use.shape.m)
            groups = (use.shape.m,) * use.count
            return TimedLaunch(
                Gemm(shape, layout, backend, groups=groups, stock_only=True), 1, "grouped"
            )
        if self.can.batches:
            batch = Gemm(use.shape, layout, batch=use.count, stock_only=True)
            return TimedLaunch(batch, 1, "a batch, not grouped" if use.ragged else "a batch")
        return TimedLaunch(one, use.count, "separate products")


def find_grouping_backend(bench: Bench, device: Device) -> GroupingBackend:
    """The first backend that really runs a grouped product on this model of device."""
    for backend in () if device.can.groups else GROUPING_BACKENDS:
        probe = Gemm(Shape(128, 128, 128), backend=backend, groups=(64, 64), stock_only=True)
        turns = Turns(device.model, (probe,), 1)
        bench.run([turns], f"looking for grouped products in {backend}")
        if turns.believed():
            return GroupingBackend(backend, bench.views.device(device.model, backend).can)
    return GroupingBackend(None, device.can)
