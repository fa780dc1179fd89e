"""What a study records about how it was made."""

import hashlib
import platform
import shlex
from dataclasses import replace
from importlib import metadata
from typing import Literal

from fleetsearch import __version__
from fleetsearch.hardware.peaks import bandwidth_gbs, datasheet_tflops
from fleetsearch.hardware.rests import LONGEST_REST_S, REST_PER_WORK
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.setup import Setup
from fleetsearch.records.study import StudyInfo
from fleetsearch.statistics.steady import TARGET_ERROR
from fleetsearch.worker.timing import pace


def study_info(
    kind: Literal["search", "audit", "roofline"], setup: Setup, device: Device
) -> StudyInfo:
    setup = replace(setup, backend=device.backend or setup.backend)  # an old audit's has none
    versions = {"fleetsearch": __version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("ray", "optuna")}
    settings = {name: value for name in ("kernel", "table") if (value := getattr(setup, name))}
    if setup.command:
        settings["command"] = command_digest(setup.command)
    return StudyInfo(
        kind,
        setup.backend,
        device.dtype,
        device.model,
        device.kind,
        peak_tflops=datasheet_tflops(device),
        bandwidth_gbs=bandwidth_gbs(device),
        sm_count=device.sm_count,
        settings=settings,
        versions=versions | device.versions,
        method=_method(setup, device),
        can=device.can,
    )


def command_digest(command: str) -> str:
    """What is stored in place of a command, which may hold a token or a private path."""
    words = shlex.join(shlex.split(command)).encode(errors="surrogateescape")
    return f"sha256:{hashlib.sha256(words).hexdigest()[:16]}"


def _method(setup: Setup, device: Device) -> dict[str, str]:
    if device.source.method:
        return {"timing": device.source.method.format(table=setup.table)}
    return {
        "timing": (
            f"{traits_of(setup.backend).timed_by}, on random operands, rotated so that the cache "
            "is cold. A rate is 2MNK over the mean time."
        ),
        "answers": (
            "Where the backend shows its output: poisoned first, then checked by a checksum over "
            "every element and by sampled elements against float64."
        ),
        "clock": (
            "On an NVIDIA GPU, the SMs' own cycle counters, read on each side of the timed "
            "products. NVML's clock, which is the one requested, is kept apart."
        ),
        "burst": (
            f"Samples of {pace(device).burst_s * 1e3:.0f} ms or one product, each after a rest of "
            f"{REST_PER_WORK:g} times the work before it, up to {LONGEST_REST_S * 1e3:.0f} ms."
        ),
        "sustained": (
            f"Continuous load until the rate is known within {TARGET_ERROR:.1%}, waiting up to "
            f"{pace(device).settle_s:.0f} s for it to settle. The figure is the mean of the run's "
            "last part, in whole periods of the power limiter's swing."
        ),
        "headline": (
            "The finalists are compared on the same cards, in measurements that are not reported. "
            "The winner is measured on all cards at once, and the figure is the median card's."
        ),
    }
