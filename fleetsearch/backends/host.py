"""This machine's processor, as a device."""

import os
import platform
import re
import socket
import uuid
from pathlib import Path

import psutil

from fleetsearch.records.device import Device

ASSUMED_CACHE_BYTES = 32 * 2**20
MEMORY_DIVISOR = 3  # a product may take a third of the free memory


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def oom_kills() -> int:
    """How many processes Linux has killed for memory: in this control group, or else in all."""
    own = re.search(r"^0::/(.*)", _text(Path("/proc/self/cgroup")), re.M)
    events = _text(Path("/sys/fs/cgroup", own[1], "memory.events")) if own else ""
    count = re.search(r"^oom_kill (\d+)", events or _text(Path("/proc/vmstat")), re.M)
    return int(count[1]) if count else 0


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cpu_device(dtype: str, versions: dict[str, str]) -> Device:
    name = re.search(r"^model name\s*: (.+)", _text(Path("/proc/cpuinfo")), re.M)
    host = socket.gethostname()
    return Device(
        f"CPU-{uuid.uuid5(uuid.NAMESPACE_DNS, host)}",
        f"{name[1].strip() if name else platform.machine()}, {usable_cores()} cores",
        dtype,
        "cpu",
        host,
        memory_bytes=psutil.virtual_memory().available // MEMORY_DIVISOR,
        cache_bytes=_last_level_cache_bytes(),
        versions=versions,
    )


def _last_level_cache_bytes() -> int:
    """The sum over the last-level caches, each counted once however many cores share it."""
    caches = {}
    for size in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index*/size"):
        level = int(size.with_name("level").read_text())
        sharers = size.with_name("shared_cpu_list").read_text()
        caches[level, sharers] = int(size.read_text().strip().removesuffix("K")) * 1024
    last = max((level for level, _ in caches), default=0)
    return sum(size for (level, _), size in caches.items() if level == last) or ASSUMED_CACHE_BYTES
