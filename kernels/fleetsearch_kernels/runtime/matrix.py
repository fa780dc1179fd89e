"""A matrix in device memory."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class DeviceMatrix:
    """A row-major matrix with `pitch` elements from row to row. It owns no memory.

    A batch is that many matrices of `rows` rows each, one straight after the other.
    """

    address: int
    rows: int
    columns: int
    pitch: int
    element: np.dtype
    batch: int = 1

    @property
    def pitch_bytes(self) -> int:
        return self.pitch * self.element.itemsize

    @property
    def size_bytes(self) -> int:
        return self.batch * self.rows * self.pitch_bytes

    @property
    def stacked(self) -> "DeviceMatrix":
        """The rows of the whole batch, as one matrix."""
        return replace(self, rows=self.batch * self.rows, batch=1) if self.batch != 1 else self
