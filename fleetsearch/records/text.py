"""How figures are written, in the terminal and in the report alike."""

# The versions that most bear on a rate. --json and `export` have them all.
MAIN_VERSIONS = ("driver", "CUDA", "cublas", "torch", "blas", "fleetsearch")


def rate(tflops: float) -> str:
    return f"{tflops:.0f}" if tflops >= 1e3 else f"{tflops:#.4g}".rstrip(".")


def known(value: float | None, form: str, unit: str = "") -> str:
    return "unknown" if value is None else f"{value:{form}}{unit}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def main_versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {versions[name]}" for name in MAIN_VERSIONS if name in versions)
