"""A backend with a real fault in it: `--backend tests.backends.nvidia.wild:WildBackend`."""

import os
from dataclasses import replace
from pathlib import Path

from fleetsearch.backends.nvidia.cublas import CublasBackend

LOG = "WILD_LOG"  # names a file, which gets the process id of every product
WILD_PRODUCT = 6


class WildBackend(CublasBackend):
    """One product in the whole run is preceded by a kernel that writes to an illegal address."""

    def prepare_gemm(self, gemm, seed):
        from fleetsearch_kernels.operands import matrix_ops

        log = Path(os.environ[LOG])
        with log.open("a") as file:
            file.write(f"{os.getpid()}\n")
        product = super().prepare_gemm(gemm, seed)
        if len(log.read_text().split()) == WILD_PRODUCT:
            matrix_ops.fill(self.gpu, replace(self.operands.sets[0][0], address=256), key=0)
        return product
