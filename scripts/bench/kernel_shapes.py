"""The kinds of product on which the kernels are judged, drawn afresh from a seed."""

from dataclasses import dataclass, replace

import numpy as np

from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout, Shape

KINDS = ("large", "medium", "skinny", "nn", "tn", "batches", "groups")
MOST_OPERATIONS = 4e12  # of a batch or of all the groups: some milliseconds
MOST_ELEMENTS = 2**31  # in one of their operands


@dataclass
class Draw:
    rng: np.random.Generator
    shrink: int = 1

    def shape(self, *sides: int) -> Shape:
        """Each side shrunken, and a multiple of 16."""
        return Shape(*(max(16, side // self.shrink // 16 * 16) for side in sides))

    def gemm(self, kind: str) -> Gemm:
        if kind in ("nn", "tn"):
            layout: Layout = "nn" if kind == "nn" else "tn"
            return replace(self.gemm(self.rng.choice(KINDS[:3])), layout=layout)
        if kind == "batches":
            return self._batch()
        if kind == "groups":
            return self._groups()
        if kind == "medium":
            return Gemm(self.shape(*(self._between(256, 4096) for _ in range(3))))
        sides = self.rng.integers(2048, 16384, 3, endpoint=True)
        if kind == "skinny":
            sides[self.rng.integers(3)] = self._between(16, 512)
        return Gemm(self.shape(*sides.tolist()))

    def _between(self, low: int, high: int) -> int:
        """Each doubling is as likely as any other."""
        return round(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def _batch(self) -> Gemm:
        """Attention's scores, its sum of values, or experts with equal shares."""
        tokens, head = self._between(256, 4096), int(self.rng.choice([64, 80, 96, 128, 192, 256]))
        scores = Gemm(self.shape(tokens, tokens, head))
        values = Gemm(self.shape(tokens, head, tokens), "nn")
        gemm = (scores, values, Gemm(self._expert()))[self.rng.integers(3)]
        return replace(gemm, batch=self._count(gemm.shape, 512))

    def _groups(self) -> Gemm:
        """Experts, among which a router shares the tokens unevenly."""
        shape = self._expert()
        count = self._count(shape, 256)
        rows = self.rng.multinomial(count * shape.m, self.rng.dirichlet(np.full(count, 8)))
        return Gemm(shape._replace(m=count * shape.m), groups=tuple(rows.tolist()))

    def _expert(self) -> Shape:
        return self.shape(self._between(32, 2048), *(self._between(256, 8192) for _ in range(2)))

    def _count(self, shape: Shape, most: int) -> int:
        _, middle, longest = sorted(shape)
        room = min(MOST_OPERATIONS // shape.operations, MOST_ELEMENTS // (middle * longest))
        return max(2, min(self._between(8, most) // self.shrink, int(room)))
