"""Whether the installed CUDA packages fit this machine. Nothing here imports or starts CUDA."""

from importlib import metadata

from fleetsearch.backends.cuda_extra import NEWEST_CUDA, OLDEST_CUDA, local_extra
from fleetsearch.backends.nvidia.nvml import driver_versions
from fleetsearch.records.errors import RunError

_COMMON = "numba-cuda", "cuda-bindings", "nvmath-python"
# What tells the extras apart: the compiler's and cuBLAS's packages.
_PACKAGES = {
    "cu12": ("nvidia-cuda-nvcc-cu12", "nvidia-cublas-cu12"),
    "cu13": ("nvidia-cuda-nvcc", "nvidia-cublas"),
}
_OLDEST_DRIVER = 525


def package_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def installed_extra() -> str | None:
    """The extra whose packages are all there, and of which cuda-bindings is the right release."""
    extra = "cu" + (package_version("cuda-bindings") or "").partition(".")[0]
    complete = extra in _PACKAGES and all(map(package_version, _COMMON + _PACKAGES[extra]))
    return extra if complete else None


def toolkit_version() -> str | None:
    """The version of the CUDA compiler that builds the kernels."""
    extra = installed_extra()
    return package_version(_PACKAGES[extra][0]) if extra else None


def cublas_version() -> str | None:
    extra = installed_extra()
    return package_version(_PACKAGES[extra][1]) if extra else None


def install_command() -> str:
    extra = local_extra() or f"cu{NEWEST_CUDA}"
    return f'`pip install ".[{extra}]"`'


def check_cuda_install() -> None:
    """Raise RunError, naming the fix, unless this machine's GPUs can be driven from here."""
    driver, (major, minor) = driver_versions()
    found = f"driver {driver} (CUDA {major}.{minor})"
    if major < OLDEST_CUDA:
        raise RunError(f"NVIDIA {found} is too old: install driver {_OLDEST_DRIVER} or newer")
    installed, fitting = installed_extra(), local_extra()
    if installed is None:
        raise RunError(
            f"the CUDA packages are not installed: for {found}, run {install_command()} "
            "in fleetsearch's checkout"
        )
    # A driver runs what an older toolkit built, so only a newer extra is a misfit.
    if fitting is not None and installed > fitting:
        raise RunError(
            f"the {installed} packages do not fit {found} and its GPUs: "
            f"run {install_command()} in a new virtual environment"
        )
