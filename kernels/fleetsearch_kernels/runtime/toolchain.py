"""NVIDIA's tools, as pip installs them. No system CUDA toolkit is used."""

import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path

# For each major version of CUDA: the wheel that holds ptxas, and where it puts its programs.
_WHEELS = {
    "12": ("nvidia-cuda-nvcc-cu12", "nvidia/cuda_nvcc/bin"),
    "13": ("nvidia-cuda-nvcc", "nvidia/cu13/bin"),
}


class BuildError(RuntimeError):
    """A kernel could not be compiled."""


@cache
def versions() -> dict[str, str]:
    """The installed packages that decide what machine code a kernel becomes."""
    names = ["cuda-bindings", "numba", "numba-cuda", "nvidia-nvvm"]
    found = {}
    for name in names + [wheel for wheel, _ in _WHEELS.values()]:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def program(name: str) -> Path:
    """The path of `ptxas` or `nvdisasm`, from the CUDA that cuda-bindings is installed for."""
    major = versions().get("cuda-bindings", "13").split(".")[0]
    wheel, folder = _WHEELS.get(major, _WHEELS["13"])
    if wheel in versions() and "numba-cuda" in versions():
        path = Path(str(metadata.distribution(wheel).locate_file(f"{folder}/{name}")))
        if path.exists():
            return path
    raise BuildError(f"{name} or numba-cuda is missing: pip install 'fleetsearch[cu{major}]'")


def run(name: str, *args: str | Path) -> str:
    """Run one of the programs and return all that it printed."""
    done = subprocess.run([program(name), *args], capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"{name} failed: {done.stderr.strip()}")
    return done.stdout + done.stderr
