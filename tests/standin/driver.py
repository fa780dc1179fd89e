"""The CUDA driver, as cuda.h declares it. cuda.bindings asks for functions by name and version."""

import ctypes
import itertools
import uuid

import numpy as np

from tests.standin import context, extensions, hooks, kernels
from tests.standin.context import INVALID_HANDLE, INVALID_VALUE, Context, Graph, Work, active
from tests.standin.exports import Status, address_of, i32, put, put_text, require, u32, u64
from tests.standin.machine import Card, current, log

NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE, NOT_FOUND, NOT_READY = 3, 100, 101, 500, 600
ILLEGAL_STATE, CAPTURE_UNSUPPORTED = 401, 900
MAX_DYNAMIC_SHARED = 8
STAMPS_BYTES = 2**14  # the cycle counters are read even on a machine that does not compute

objects: dict[int, object] = {}  # modules, events and graphs, by handle
_numbers = itertools.count(0x1000)
_cards: list[Card] = []  # those visible, once cuInit has read the mask
_contexts: dict[int, Context] = {}
_cublaslt = ctypes.CDLL("libcublasLt.so.13")  # once it is loaded, nvmath looks for no other


class LaunchConfig(ctypes.Structure):
    _fields_ = (("grid", u32 * 3), ("block", u32 * 3), ("shared_bytes", u32), ("stream", u64))


def before(name: str, *_args: int) -> None:
    if name in ("cuGetProcAddress_v2", "cuDriverGetVersion"):
        return
    require(_cards or name == "cuInit", NOT_INITIALIZED)
    now = getattr(context.thread, "context", None)
    if now:
        now.host_s += current().host_call_s
        require(not now.error_known, now.error)
    if failure := current().failure(name, next(iter(current().visible_cards()), None)):
        raise Status(failure.code)


def _new(handle: int, value: object) -> None:
    objects[number := next(_numbers)] = value
    put(handle, number, u64)


def _get(handle: int, kind: type):
    require(isinstance(objects.get(handle), kind), INVALID_HANDLE)
    return objects[handle]


def _card(device: int) -> Card:
    require(0 <= device < len(_cards), INVALID_DEVICE)
    return _cards[device]


def cuGetProcAddress_v2(name: u64, function: u64, version: i32, _flags: u64, _status: u64):
    wanted = ctypes.string_at(name).decode()
    found = wanted in globals() and version <= current().cuda
    put(function, address_of("driver", wanted) if found else 0, u64)


def cuDriverGetVersion(version: u64):
    put(version, current().cuda)


def cuInit(_flags: u32):
    _cards[:] = _cards or current().visible_cards()
    log("cuInit", next(iter(_cards), None), visible=len(_cards))
    require(_cards, NO_DEVICE)


def cuDeviceGetCount(count: u64):
    put(count, len(_cards))


def cuDeviceGet(device: u64, ordinal: i32):
    _card(ordinal)
    put(device, ordinal)


def cuDeviceGetName(text: u64, room: i32, device: i32):
    put_text(text, room, _card(device).name)


def cuDeviceGetUuid(identity: u64, device: i32):
    ctypes.memmove(identity, uuid.UUID(_card(device).uuid[4:]).bytes, 16)


def cuDeviceGetAttribute(value: u64, attribute: i32, device: i32):
    card = _card(device)
    major, minor = card.capability
    known = {16: card.sm_count, 38: card.l2_bytes, 75: major, 76: minor, 97: card.shared_bytes}
    extra = extensions.device_attributes.get(attribute)
    put(value, extra(card) if extra else known[attribute])


def cuDevicePrimaryCtxRetain(handle: u64, device: i32):
    if device + 1 not in _contexts:
        _contexts[device + 1] = Context(_card(device))
    put(handle, device + 1, u64)


def cuCtxSetCurrent(handle: u64):
    context.thread.context = _contexts.get(handle)


def cuMemGetInfo(free: u64, total: u64):
    shown_bytes = active().card.facts.get("shown_free_bytes", active().memory.size_bytes)
    put(free, min(active().memory.free_bytes, shown_bytes), u64)
    put(total, active().memory.size_bytes, u64)


def cuMemAlloc(address: u64, size: u64):
    active().note("allocate")
    put(address, active().memory.allocate(size), u64)


def cuMemFree(address: u64):
    active().wait()
    require(active().memory.blocks.pop(address, None), INVALID_VALUE)


def _bytes(address: int, size: int) -> np.ndarray:
    return np.frombuffer(active().memory.bytes_at(address, size, INVALID_VALUE), np.uint8)


def _memset(address: int, value: np.generic, count: int, stream: int) -> None:
    require(address % value.itemsize == 0, INVALID_VALUE)
    span = address, count * value.itemsize
    memory = _bytes(*span).view(value.dtype)
    work = Work("memset", lambda: memory.fill(value), key=span, spans=[span], overwrites=True)
    active().enqueue(stream, work)


def cuMemsetD32Async(address: u64, word: u32, count: u64, stream: u64):
    _memset(address, np.uint32(word), count, stream)


def cuMemsetD8Async(address: u64, byte: ctypes.c_uint8, count: u64, stream: u64):
    _memset(address, np.uint8(byte), count, stream)


def cuMemcpyDtoDAsync(to: u64, source: u64, size: u64, stream: u64):
    require(abs(to - source) >= size, INVALID_VALUE)
    ends, spans = (_bytes(to, size), _bytes(source, size)), [(source, size), (to, size)]
    work = Work("copy", lambda: np.copyto(*ends), key=repr(spans), spans=spans, overwrites=True)
    active().enqueue(stream, work)


def cuMemcpyHtoDAsync(to: u64, source: u64, size: u64, stream: u64):
    _bytes(to, size)
    active().not_capturing()
    active().enqueue(stream, Work("upload", lambda: ctypes.memmove(to, source, size)))


def cuMemcpyDtoHAsync(to: u64, source: u64, size: u64, stream: u64):
    _bytes(source, size)
    active().not_capturing()
    work = Work("download", lambda: ctypes.memmove(to, source, size), always=size <= STAMPS_BYTES)
    active().enqueue(stream, work)


def cuStreamCreate(stream: u64, _flags: u32):
    active().streams[number := next(_numbers)] = None
    put(stream, number, u64)


def cuStreamSynchronize(stream: u64):
    require(stream in active().streams, INVALID_HANDLE)
    active().wait()


def cuStreamBeginCapture(stream: u64, _mode: i32):
    require(active().streams.get(stream, []) is None, ILLEGAL_STATE)
    active().streams[stream] = []


def cuStreamEndCapture(stream: u64, graph: u64):
    require(active().streams.get(stream) is not None, ILLEGAL_STATE)
    _new(graph, active().streams[stream])
    active().streams[stream] = None


def cuGraphInstantiateWithFlags(executable: u64, graph: u64, _flags: u64):
    active().note("instantiate")
    _new(executable, Graph(_get(graph, list)))


def cuGraphUpload(executable: u64, _stream: u64):
    _get(executable, Graph).uploaded = True


def cuGraphLaunch(executable: u64, stream: u64):
    require(active().streams[stream] is None, CAPTURE_UNSUPPORTED)
    active().launch(_get(executable, Graph))


def cuGraphDestroy(graph: u64):
    _get(graph, list)
    del objects[graph]


def cuGraphExecDestroy(executable: u64):
    _get(executable, Graph)
    del objects[executable]


def cuEventCreate(event: u64, _flags: u32):
    active()
    _new(event, float("nan"))


def cuEventRecord(event: u64, stream: u64):
    _get(event, float)
    require(active().streams[stream] is None, CAPTURE_UNSUPPORTED)
    active().note("event")
    active().catch_up()
    objects[event] = active().device_s


def cuEventQuery(event: u64):
    require(not _get(event, float) > active().host_s, NOT_READY)


def cuEventElapsedTime(milliseconds: u64, start: u64, end: u64):
    cuEventQuery(end)
    put(milliseconds, 1e3 * (_get(end, float) - _get(start, float)), ctypes.c_float)


def cuModuleLoadData(module: u64, image: u64):
    active().note("load")
    _new(module, kernels.Kernel(image, active().card))


def cuModuleGetFunction(function: u64, module: u64, name: u64):
    require(_get(module, kernels.Kernel).name == ctypes.string_at(name).decode(), NOT_FOUND)
    put(function, module, u64)


def cuFuncSetAttribute(function: u64, attribute: i32, value: i32):
    require(attribute == MAX_DYNAMIC_SHARED and value <= active().card.shared_bytes, INVALID_VALUE)
    _get(function, kernels.Kernel).shared_limit_bytes = value


def cuOccupancyMaxActiveClusters(count: u64, function: u64, _config: u64):
    put(count, active().card.sm_count // _get(function, kernels.Kernel).cluster)


def cuLaunchKernelEx(config: u64, function: u64, parameters: u64, _extra: u64):
    how = LaunchConfig.from_address(config)
    kernel = _get(function, kernels.Kernel)
    work = kernel.work(tuple(how.grid), tuple(how.block), how.shared_bytes, parameters)
    active().enqueue(how.stream, work)


def cuTensorMapEncodeTiled(
    to: u64, element: i32, rank: u32, address: u64, sides: u64, strides: u64, box: u64,
    steps: u64, interleave: i32, swizzle: i32, _promotion: i32, fill: i32,
):  # fmt: skip
    require(to % 64 == 0 and rank in (2, 3) and interleave == fill == 0, INVALID_VALUE)
    require(set((u32 * rank).from_address(steps)) == {1}, INVALID_VALUE)
    sides, box = tuple((u64 * rank).from_address(sides)), tuple((u32 * rank).from_address(box))
    strides = tuple((u64 * (rank - 1)).from_address(strides))
    encoded = kernels.tensor_map(element, address, sides, strides, box, swizzle)
    ctypes.memmove(to, encoded, len(encoded))


hooks.install()
extensions.load()
globals().update(extensions.driver_functions)
