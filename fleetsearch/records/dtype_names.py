"""The names of number types, as other libraries spell them. Light to import."""

import re

from fleetsearch.records.checks import items_of
from fleetsearch.records.errors import InputError

# Ours first; then torch's and NumPy's, hipBLASLt's, cuBLASLt's and CUTLASS's.
_SPELLINGS = {
    "bf16": "bfloat16 bf16_r r_16bf",
    "fp16": "float16 half f16 f16_r r_16f",
    "fp8": "float8 float8_e4m3fn float8_e4m3 fp8_e4m3 e4m3 f8_r r_8f_e4m3 fe4m3",
    "int8": "i8 i8_r r_8i s8",
    "tf32": "tfloat32 tensorfloat32 xf32 xf32_r",
    "fp32": "float32 float single f32 f32_r r_32f",
    "fp64": "float64 double f64 f64_r r_64f",
}
_OURS = {other: ours for ours, others in _SPELLINGS.items() for other in (ours, *others.split())}
_LIBRARY = re.compile(r"(torch|numpy|np|jnp|ml_dtypes|tl)\.|(cuda|hip)_")


def known_dtype(name: str) -> str | None:
    """Our name for the type, or None if we cannot multiply it."""
    name = name.strip().lower()
    library = _LIBRARY.match(name)
    return _OURS.get(name[library.end() :] if library else name)


def dtype_name(given: object) -> str:
    """Our name for a --dtype: text, a torch or NumPy type, or a NumPy dtype."""
    text = given.__name__ if isinstance(given, type) else str(given)
    if given is float or not (name := known_dtype(text)):  # NumPy and torch differ on `float`
        raise InputError(f"unknown --dtype {text[:60]!r}: choose from {', '.join(_SPELLINGS)}")
    return name


def dtype_names(given: object) -> list[str]:
    """Our names for a --dtype that may list several, each once."""
    return list(dict.fromkeys(map(dtype_name, items_of(given))))
