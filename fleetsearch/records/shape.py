"""The size of one product, C[M,N] = A[M,K] x B[N,K]^T."""

from typing import Literal, NamedTuple

MAX_SIDE = 2**24

# How the row-major operands lie in memory. `nt`: A[M,K] and B[N,K], a linear layer's forward
# pass. `nn`: A[M,K] and B[K,N], its input gradient. `tn`: A[K,M] and B[K,N], its weight gradient.
Layout = Literal["nt", "nn", "tn"]


class Shape(NamedTuple):
    """The sides of a product."""

    m: int
    n: int
    k: int

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def tflops(self, seconds: float) -> float:
        """The rate of one product that took `seconds`."""
        return self.operations / seconds / 1e12

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"
