"""One product on an NVIDIA GPU: its rotating sets of operands, and how they are run."""

from collections.abc import Callable
from dataclasses import replace

from fleetsearch.backends.base import Matrix, Product
from fleetsearch.backends.nvidia.operands import Bind, OperandSets
from fleetsearch.records.reading import Reading

LONG_RUN_S = 0.02


class CudaProduct(Product):
    """A Product on an NVIDIA GPU. A long run reads the sensors meanwhile, and so never idles."""

    warm = True  # kernels are loaded and graphs uploaded before the clock starts

    def __init__(
        self, operands: OperandSets, kernel: str, bind: Bind, read: Callable[[], Reading]
    ) -> None:
        self.sets, self.kernel = len(operands.sets), kernel
        self._operands, self._rotation = operands, operands.rotation(bind)
        self._read, self._each_s = read, 0.0
        self._sensed: Reading | None = None  # during the latest run
        self._unread = False

    def run(self, count: int) -> float:
        if count % self.sets:
            raise ValueError(f"{count} products are not whole passes over {self.sets} sets")
        self._sensed, is_long = None, count * self._each_s >= LONG_RUN_S
        seconds = self._rotation.time(count // self.sets, self._watch if is_long else None)
        self._each_s, self._unread = seconds / count, True
        return seconds

    def _watch(self) -> None:
        self._sensed = self._read()

    def take_reading(self) -> Reading | None:
        """The latest run's measured clock, with the sensors. It is given out once."""
        if not self._unread:
            return None
        self._unread = False
        return replace(self._sensed or self._read(), sm_clock_mhz=self._rotation.clock_mhz())

    def poison(self) -> None:
        self._operands.poison()

    def matrices(self) -> tuple[Matrix, ...]:
        return self._operands.last_views()
