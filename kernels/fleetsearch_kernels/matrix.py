"""A matrix in device memory."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DeviceMatrix:
    """Row-major, with `pitch` elements from one row's start to the next. Owns no memory."""

    address: int
    rows: int
    columns: int
    pitch: int
    element: np.dtype

    @property
    def pitch_bytes(self) -> int:
        return self.pitch * self.element.itemsize

    @property
    def size_bytes(self) -> int:
        return self.rows * self.pitch_bytes
