"""Kernel descriptions and the disk cache of their machine code. Nothing here imports numba.

FLEETSEARCH_CACHE moves the cache. FLEETSEARCH_CUBINS names a folder written by
`python -m fleetsearch_kernels`, which is looked in first and needs no compiler.
"""

import hashlib
import importlib.util
import os
import pickle
import re
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from fleetsearch_kernels.runtime import toolchain
from fleetsearch_kernels.runtime.toolchain import BuildError

PACKAGE = "fleetsearch_kernels"
COMPILER = f"{PACKAGE}.runtime.compiler"
MAX_COMPILERS = 16  # each takes about 300 MB


@dataclass(frozen=True)
class Kernel:
    """How to make one kernel and how to launch it.

    `factory` is "module:function". It is imported only in a compiler process, and called with
    `parameters` to get the kernel as a plain Python function. Keep it in a module of its own,
    so that describing a kernel does not load numba. Parameters need a stable repr.

    `signature` has a letter for each argument: r int32, l int64 (also addresses), f float32,
    d float64, T a tensor map.
    """

    name: str  # an identifier: it is also the entry point's name
    factory: str
    parameters: tuple[Any, ...]
    signature: str
    threads: int
    shared_bytes: int = 0
    blocks_per_sm: int = 1  # the compiler leaves registers for this many
    cluster: int = 1
    early_start: bool = False  # it runs griddepcontrol.wait before it touches global memory


@dataclass(frozen=True)
class Build:
    """A kernel's machine code, with its PTX and the assembler's log beside it."""

    kernel: Kernel
    arch: str
    cubin: Path

    @property
    def ptx(self) -> Path:
        return self.cubin.with_suffix(".ptx")

    @property
    def log(self) -> Path:
        return self.cubin.with_suffix(".log")


def arch_of(capability: tuple[int, int]) -> str:
    """The target for a device. Hopper's wgmma exists only in the `a` target."""
    return "sm_{}{}".format(*capability) + ("a" if capability == (9, 0) else "")


def capability_of(arch: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"sm_(\d+)(\d)a?", arch)):
        raise ValueError(f"{arch!r} is not an architecture such as sm_80 or sm_90a")
    return int(match[1]), int(match[2])


def cache_folder() -> Path:
    """Where the builds of the installed compiler are kept."""
    named = os.environ.get("FLEETSEARCH_CACHE")
    root = (
        Path(named)
        if named
        else _usual_root(os.environ.get("XDG_CACHE_HOME"), os.path.expanduser("~"))
    )
    return root.absolute() / _digest(repr(toolchain.versions()))


@cache
def _usual_root(xdg_cache: str | None, home: str) -> Path:
    """A folder in the user's cache or, if there is none that can be written, a temporary one."""
    root = Path(xdg_cache or Path(home, ".cache"), "fleetsearch")
    with suppress(OSError):
        if xdg_cache or Path(home).is_absolute():  # a home that is not known stays "~"
            root.mkdir(parents=True, exist_ok=True)
            if os.access(root, os.W_OK):
                return root
    return _private_temporary_folder()


def _private_temporary_folder() -> Path:
    """A folder for this user alone: whoever else could write there would choose our code."""
    folder = Path(tempfile.gettempdir(), f"fleetsearch-kernels-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if (found.st_uid, stat.filemode(found.st_mode)) == (os.getuid(), "drwx------"):
            return folder
    raise BuildError(f"neither HOME nor {folder} can hold the kernel cache: set FLEETSEARCH_CACHE")


@cache
def source_digest(*modules: str) -> str:
    """A digest of these modules and of all that they import, with `from`, from our packages."""
    packages = "|".join({PACKAGE, *(module.split(".")[0] for module in modules)})
    imports = re.compile(rf"^ *from ((?:{packages})[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
    sources: dict[str, str] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        if name in sources or not (spec := importlib.util.find_spec(name)) or not spec.origin:
            continue
        sources[name] = Path(spec.origin).read_text(encoding="utf-8")
        for module, names in imports.findall(sources[name]):
            pending.append(module)
            parent = importlib.util.find_spec(module)
            if parent and parent.submodule_search_locations:
                pending += [f"{module}.{member}" for member in re.findall(r"\w+", names)]
    return _digest(repr(sorted(sources.items())))


def locate(kernel: Kernel, arch: str) -> Build:
    """Where the kernel's build is, or will be once it is compiled."""
    key = _digest(repr(kernel) + source_digest(kernel.factory.split(":")[0], COMPILER))
    name = f"{kernel.name}-{arch}-{key}.cubin"
    carried = os.environ.get("FLEETSEARCH_CUBINS")
    if carried and Path(carried, name).exists():
        return Build(kernel, arch, Path(carried, name))
    return Build(kernel, arch, cache_folder() / name)


def build(kernel: Kernel, arch: str) -> Build:
    return build_all([kernel], arch)[0]


def build_all(kernels: Iterable[Kernel], arch: str) -> list[Build]:
    """Return the kernels' builds in order, compiling the missing ones in parallel.

    Of several processes that want the same build, one compiles and the others wait.
    """
    builds = [locate(kernel, arch) for kernel in kernels]
    missing = {each.cubin: each for each in builds if not each.cubin.exists()}
    if not missing:
        return builds
    toolchain.program("ptxas")
    with ExitStack() as locks:
        try:
            cache_folder().mkdir(parents=True, exist_ok=True)
            for cubin in sorted(missing):  # one order for all, so no two wait for each other
                locks.enter_context(FileLock(cubin.with_suffix(".lock")))
        except OSError as error:
            message = f"cannot write the kernel cache ({error}): set FLEETSEARCH_CACHE"
            raise BuildError(message) from error
        jobs = [each for each in missing.values() if not each.cubin.exists()]
        count = min(len(jobs), len(os.sched_getaffinity(0)), MAX_COMPILERS)
        with ThreadPoolExecutor(max(count, 1)) as pool:
            list(pool.map(_compile, [jobs[first::count] for first in range(count)]))
    return builds


def _compile(jobs: list[Build]) -> None:
    """Compile in a fresh interpreter: the caller may hold a CUDA context, which cannot fork."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    done = subprocess.run(
        [sys.executable, "-m", COMPILER],
        input=pickle.dumps(jobs),
        env=os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        check=False,
    )
    if done.returncode:
        failed = next((job for job in jobs if not job.cubin.exists()), jobs[-1])
        reason = done.stderr.decode(errors="replace").strip()[-3000:]
        raise BuildError(f"cannot compile {failed.kernel.name} for {failed.arch}: {reason}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
