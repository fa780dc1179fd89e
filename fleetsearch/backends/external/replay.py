"""Answers from a recorded table. Nothing is measured."""

import socket
import zlib
from dataclasses import dataclass

import numpy as np

from fleetsearch.backends.base import Backend, Product
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Layout, Shape


def recorded_rows(setup: Setup) -> np.ndarray:
    """The table's m, n, k and seconds."""
    return np.frombuffer(setup.table_rows).reshape(-1, 4)


@dataclass
class ReplayProduct(Product):
    """A product whose time is a table's."""

    seconds: float

    def run(self, count: int) -> float:
        return count * self.seconds


class ReplayBackend(Backend):
    """The `replay` backend."""

    def describe(self) -> Device:
        return Device(
            f"replay-{socket.gethostname()}-{self.index}",
            f"replay of {self.setup.table}",
            self.setup.dtype or "bf16",
            "replay",
            index=self.index,
            versions={"table": f"{zlib.crc32(self.setup.table_rows):08x}"},
            can=Abilities(layouts=(self.setup.table_layout,), any_shape=False),
        )

    def prepare(self, shape: Shape, layout: Layout, seed: int) -> Product:
        rows = recorded_rows(self.setup)
        rows = rows[rows[:, 0] == shape.m]
        seconds = rows[(rows[:, 1] == shape.n) & (rows[:, 2] == shape.k), 3]
        if not len(seconds):
            raise DeviceError(FaultKind.INFEASIBLE, f"{self.setup.table} has no row for {shape}")
        return ReplayProduct(float(seconds.mean()))
