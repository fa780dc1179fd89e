"""A user's function of two torch tensors, timed and checked as the torch backend's products are."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import ClassVar

import torch

from fleetsearch.backends.notebook_code import source_digest
from fleetsearch.backends.torch.backend import TorchBackend
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape

TensorFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@cache
def as_backend(function: TensorFunction) -> type["FunctionBackend"]:
    return type("FunctionBackend", (FunctionBackend,), {"function": staticmethod(function)})


class FunctionBackend(TorchBackend):
    """A backend that calls `function(a, b)`, with views [M,K] and [K,N] in every layout."""

    function: ClassVar[staticmethod]
    wraps_function = True

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(setup, index)
        self.operator = setup.backend.partition(":")[2], self._multiply
        self._called: set[tuple[Shape, str, int]] = set()
        self.device = replace(
            self.device,
            versions=self.device.versions | {"function": source_digest(self.function)},
            can=replace(self.device.can, groups=False, any_shape=False),
        )

    def build(self, shapes: list[Shape] | None) -> None:
        """Open only the clock, since the function may refuse any size that we would try it on."""
        self.clock.open(self.device)

    def unbuilt(self, gemms: Sequence[Gemm]) -> Callable[[], None] | None:
        """Make each shape's first call ahead, as it may compile for longer than a trial may."""
        keyed = {(gemm.shape, gemm.layout, gemm.batch): gemm for gemm in gemms}
        new = {key: gemm for key, gemm in keyed.items() if key not in self._called}

        def call_once() -> None:
            for key, gemm in new.items():
                self._called.add(key)
                with suppress(Exception):  # it fails again in its trial, which names the shape
                    self.prepare_gemm(gemm, seed=0)

        return call_once if new else None

    def _multiply(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
        result = self.function(a, b)
        if isinstance(result, torch.Tensor) and result.shape == out.shape:
            return result
        found = list(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        message = f"{self.setup.backend} returned {found}, not a tensor of {list(out.shape)}"
        raise DeviceError(FaultKind.INFEASIBLE, message)
