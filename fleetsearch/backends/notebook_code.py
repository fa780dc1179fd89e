"""Sending the workers a class or function that was passed as `backend=`.

One from a notebook's cell cannot be imported there, so it travels whole, with the globals it uses.
"""

import hashlib
import inspect
import io
import linecache
import marshal
import pickle
import re
from collections.abc import Callable, Collection
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from fleetsearch.records.errors import InputError

MAX_BYTES = 64 * 2**20
_JIT_OPTIONS = (
    *("version", "do_not_specialize", "do_not_specialize_on_alignment"),
    *("debug", "noinline", "launch_metadata"),
)


def name_of(code: Callable, taken: Collection[str] = ()) -> str:
    """The code's name as module:name, which is the same in every run. Namesakes are numbered."""
    while isinstance(code, partial):
        code = code.func
    named = code if hasattr(code, "__name__") else type(code)
    module = re.sub(r"[^\w.]", "_", named.__module__ or "__main__")
    stem = module + ":" + re.sub(r"\W", "", named.__name__)
    names = stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 2))
    return next(name for name in names if name not in taken)


def pack(code: Callable) -> bytes:
    """The code as bytes, with the source of its files."""
    pickler = _Pickler(pickled := io.BytesIO())
    try:
        pickler.dump(code)
    except Exception as error:
        raise InputError(
            f"cannot send {name_of(code)} to the workers ({type(error).__name__}: {error}): "
            "create such objects inside it, or move it to a module"
        ) from error
    if pickled.tell() > MAX_BYTES:
        raise InputError(
            f"{name_of(code)} uses more than {MAX_BYTES // 2**20} MiB of global data: "
            "create that inside it"
        )
    return pickle.dumps((pickler.sources, pickled.getvalue()))


@cache
def unpack(packed: bytes) -> Any:
    """The code that `pack` packed. It is cached, so that its compiled kernels are kept.

    Its source is put back too, since Triton and tracebacks read that.
    """
    sources, pickled = pickle.loads(packed)
    for file, lines in sources.items():
        if linecache.getlines(file) != lines:
            linecache.cache[file] = sum(map(len, lines)), None, lines, file
    return pickle.loads(pickled)


class _Pickler(cloudpickle.Pickler):
    """A pickler that collects source files, and can pickle Triton kernels."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle may drop the file's name
        if type(value).__module__ == "triton.runtime.jit" and hasattr(value, "fn"):
            # It holds a lock, compiled kernels and every global of its module, so it is made anew.
            options = {name: vars(value)[name] for name in _JIT_OPTIONS if name in vars(value)}
            kind: Callable = type(value)
            return partial(kind, **options), (value.fn,)
        return super().reducer_override(value)


def source_digest(function: Callable) -> str:
    """A digest of a function's source, and of the plain values and nearby functions it uses."""
    texts, seen = [], set()

    def visit(value: Any, home: str | None) -> None:
        if id(value) in seen:
            return
        if isinstance(value, int | float | str):
            texts.append(repr(value))
        elif isinstance(value, partial):
            for part in value.func, *value.args, *value.keywords.values():
                visit(part, home)
        elif isinstance(value, FunctionType) and home in (None, value.__module__):
            seen.add(id(value))
            texts.append(_source(value))
            names = [name for name in _names(value.__code__) if not name.startswith("__")]
            enclosed = inspect.getclosurevars(value).nonlocals.values()
            for used in *map(value.__globals__.get, names), *enclosed, *(value.__defaults__ or ()):
                visit(used, value.__module__)
        elif type(value).__module__.startswith("triton.runtime"):  # a kernel, or its autotuner
            visit(getattr(value, "fn", None), None)

    visit(function, None)
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:12]


def _names(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _source(function: FunctionType) -> str:
    try:
        return inspect.getsource(function)
    except OSError:  # it was typed at a prompt that keeps no text
        return function.__code__.co_code.hex()
