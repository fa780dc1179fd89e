"""How a Python function becomes a C one. Its annotations are its arguments' ctypes types."""

import ctypes
import importlib
import inspect
import traceback
from functools import cache

i32, u32, u64 = ctypes.c_int32, ctypes.c_uint32, ctypes.c_uint64  # pointers are u64 too
UNKNOWN_ERROR = 999

_callbacks = []


class Status(Exception):
    """Raise this to return a code other than success."""

    def __init__(self, code: int) -> None:
        self.code = code


def require(condition: object, code: int) -> None:
    if not condition:
        raise Status(code)


def put(address: int, value: float, kind: type = i32) -> None:
    kind.from_address(address).value = value


def put_text(address: int, room: int, text: str) -> None:
    data = text.encode()[: room - 1] + b"\0"
    ctypes.memmove(address, data, len(data))


@cache
def address_of(library: str, name: str) -> int:
    """The C entry point of a function of `tests.standin.<library>`, which goes through `before`."""
    module = importlib.import_module(f"tests.standin.{library}")
    function = getattr(module, name)

    def entry(*args: int) -> int:
        try:
            module.before(name, *args)
            return function(*args) or 0
        except Status as status:
            return status.code
        except BaseException:
            traceback.print_exc()
            return UNKNOWN_ERROR

    kinds = [each.annotation for each in inspect.signature(function).parameters.values()]
    _callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(entry))
    return ctypes.cast(_callbacks[-1], ctypes.c_void_p).value
