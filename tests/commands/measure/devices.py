"""More modelled backends, to compare with the first."""

from pathlib import Path

from fleetsearch.records.faults import DeviceError, FaultKind
from tests.modelled import Modelled


class Half(Modelled):
    """Half as fast. It declines M=200 and crashes on M=300."""

    def prepare(self, shape, layout, seed):
        if shape.m == 200:
            raise DeviceError(FaultKind.INFEASIBLE, "no kernel for it")
        if shape.m == 300:
            raise DeviceError(FaultKind.POISONED, "CUDA error 700", 700)
        return super().prepare(shape, layout, seed)

    def load(self, operations, shape):
        return 2 * super().load(operations, shape)


class Missing(Modelled):
    def build(self, shapes):
        raise DeviceError(FaultKind.SETUP, "its library is missing")


class LateLiar(Modelled):
    """Card 0 gives one wrong answer on its third shape after the warm-up."""

    seen = frozenset()

    def prepare(self, shape, layout, seed):
        self.seen |= {shape}
        if self.index == 0 and len(self.seen) == 4 and not (lied := self.marker()).exists():
            lied.touch()
            raise DeviceError(FaultKind.WRONG_ANSWER, "3 of 256 checksums off")
        return super().prepare(shape, layout, seed)

    def marker(self):
        return Path(self.model.folder, "lied")


class Varied(Modelled):
    """fp8 is twice as fast, layout tn half, and a batch a quarter faster. It has no fp64."""

    def build(self, shapes):
        if self.setup.dtype == "fp64":
            raise DeviceError(FaultKind.SETUP, "it has no fp64")

    def prepare_gemm(self, gemm, seed):
        self.cost = gemm.batch / 1.25 if gemm.batch > 1 else 1
        self.cost *= {"fp8": 0.5}.get(self.setup.dtype, 1) * {"tn": 2}.get(gemm.layout, 1)
        return self.prepare(gemm.shape, gemm.layout, seed)

    def load(self, operations, shape):
        return super().load(operations * self.cost, shape)
