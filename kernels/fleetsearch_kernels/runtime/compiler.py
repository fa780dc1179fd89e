"""The compiler process: Python to PTX with numba.cuda, then PTX to a cubin with ptxas.

`cuda.jit` would link with nvJitLink, which drops `setmaxnreg`, and would need a GPU.
"""

import gc
import inspect
import os
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fleetsearch_kernels.runtime import toolchain
from fleetsearch_kernels.runtime.build import Build, Kernel, capability_of
from fleetsearch_kernels.runtime.ptx import REGISTER, TENSOR_MAP, cuda, types
from fleetsearch_kernels.runtime.toolchain import BuildError

SM_REGISTERS = 2**16
REGISTER_STEP = 8  # a thread is given its registers in multiples of this


def to_ptx(kernel: Kernel, arch: str) -> str:
    function = pkgutil.resolve_name(kernel.factory)(*kernel.parameters)
    code, _ = cuda.compile_ptx(
        function,
        types.void(*_argument_types(function, kernel.signature)),
        cc=(*capability_of(arch), "a") if arch.endswith("a") else capability_of(arch),
        launch_bounds=(kernel.threads, kernel.blocks_per_sm),
    )
    return str(code.replace(re.findall(r"\.entry (\w+)", code)[0], kernel.name))


def _argument_types(function: Callable[..., None], signature: str) -> Iterator[Any]:
    """An argument that is annotated as a NamedTuple takes one letter for each field."""
    kinds = ((REGISTER | {"T": TENSOR_MAP})[letter] for letter in signature)
    for argument in inspect.signature(function).parameters.values():
        if fields := getattr(argument.annotation, "_fields", None):
            yield types.BaseTuple.from_types([next(kinds) for _ in fields], argument.annotation)
        else:
            yield next(kinds)


def assemble(code: str, draft: Build) -> None:
    draft.ptx.write_text(code)
    try:
        log = toolchain.run("ptxas", f"-arch={draft.arch}", "-v", draft.ptx, "-o", draft.cubin)
    except BuildError as error:
        # NVVM stamps its own PTX version, which an older ptxas refuses on sight.
        known = re.search(r"current version is '([\d.]+)'", str(error))
        if not known or f".version {known[1]}" in code:
            raise
        assemble(re.sub(r"\.version \S+", f".version {known[1]}", code), draft)
    else:
        draft.log.write_text(log)


def _check_registers(build: Build) -> None:
    """setmaxnreg shares out a whole SM's registers, and hangs if the block was given fewer."""
    each = SM_REGISTERS // build.kernel.threads // REGISTER_STEP * REGISTER_STEP
    wanted = f"Used {each} registers"
    if "setmaxnreg" in build.ptx.read_text() and wanted not in build.log.read_text():
        raise BuildError(f"ptxas left {build.kernel.name} too few registers for setmaxnreg")


def compile_build(build: Build) -> None:
    """The cubin appears last and at once, so a build that has one is whole."""
    with TemporaryDirectory(dir=build.cubin.parent) as folder:
        draft = Build(build.kernel, build.arch, Path(folder, build.cubin.name))
        assemble(to_ptx(build.kernel, build.arch), draft)
        _check_registers(draft)
        with draft.cubin.open("rb") as file:
            os.fsync(file.fileno())
        draft.ptx.replace(build.ptx)
        draft.log.replace(build.log)
        draft.cubin.replace(build.cubin)


if __name__ == "__main__":
    gc.set_threshold(200_000)  # numba makes millions of small objects, and few die young
    for job in pickle.load(sys.stdin.buffer):
        compile_build(job)
