"""The roofline's arithmetic, and a plain reason for the rate of any measured shape."""

from dataclasses import replace

from fleetsearch.hardware import peaks
from fleetsearch.hardware.figures import limit, share_of_ceiling, slow_clock
from fleetsearch.hardware.memory import ROW_PADDING_BYTES, gemm_traffic_bytes, traffic_bytes
from fleetsearch.model import waves
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.reading import abnormal_throttles
from fleetsearch.records.results import Measurement
from fleetsearch.records.shape import Shape
from fleetsearch_kernels.dtypes import DTYPES

# A GPU takes 2 to 3 microseconds to start and drain a kernel, however little it does.
LAUNCH_BOUND_S = 6e-6
WELL_FILLED = 0.9
NEAR_ROOF = 0.5  # below this share of a roof, that roof does not explain the rate
LEAST_BOUND_SHARE = 0.8  # with no known peak, a rate this near the memory roof is held by it
UNKNOWN = "unknown"


def intensity(shape: Shape, dtype: str) -> float:
    """Operations for each byte moved, if A, B and C each move once."""
    return shape.operations / traffic_bytes(shape, dtype)


def measured_intensity(measurement: Measurement) -> float:
    """A measured product's operations for each byte moved, counting a B for each group."""
    gemm = measurement.gemm
    return gemm.operations / gemm_traffic_bytes(gemm, measurement.dtype)


def roof_tflops(intensity: float, peak_tflops: float, bandwidth_gbs: float) -> float:
    return min(peak_tflops, intensity * bandwidth_gbs / 1e3)


def reason(
    measurement: Measurement,
    device: Device,
    peak_tflops: float | None = None,
    bandwidth_gbs: float | None = None,
) -> str:
    """What most limits the rate, as "cause: evidence". The roofs default to the datasheet's.

    The cause is throttled, launch-bound, memory-bound, misaligned sizes, partial tiles,
    a partial last wave, compute-bound or unknown.
    """
    dtype, rate = measurement.dtype, measurement.tflops
    peak = peak_tflops or peaks.datasheet_tflops(replace(device, dtype=dtype))
    bandwidth = bandwidth_gbs or peaks.bandwidth_gbs(device)
    throttles = abnormal_throttles(measurement.reading.throttle)
    if throttled := throttles or slow_clock(measurement, device):
        return f"throttled: {throttled}"
    memory_roof = measured_intensity(measurement) * bandwidth / 1e3 if bandwidth else None
    # A product near the bandwidth's limit is held by it, wherever the compute roof lies.
    if (
        memory_roof
        and rate >= NEAR_ROOF * memory_roof
        and memory_roof < (peak or rate / LEAST_BOUND_SHARE)
    ):
        return _memory_bound(measurement, memory_roof)
    busy = share_of_ceiling(measurement, device)
    if busy and busy >= WELL_FILLED:
        return f"compute-bound: {limit(measurement, busy)}"
    if peak and rate >= WELL_FILLED * peak:
        return f"compute-bound: {rate / peak:.0%} of the peak"
    on_gpu = device.kind != "cpu"
    if on_gpu and measurement.seconds < LAUNCH_BOUND_S:
        return f"launch-bound: the whole product takes {measurement.seconds * 1e6:.1f} microseconds"
    if on_gpu and (found := _misaligned(measurement, device) or _unfilled(measurement, device)):
        return found
    if memory_roof and peak and memory_roof < peak:
        return _memory_bound(measurement, memory_roof)
    if not peak:
        return f"{UNKNOWN}: the device's peak is not known"
    if rate < NEAR_ROOF * peak:
        lacking = "nothing known explains it" if bandwidth else "the bandwidth is not known"
        return f"{UNKNOWN}: {rate / peak:.0%} of the peak, and {lacking}"
    if busy:
        return f"compute-bound: {limit(measurement, busy)}"
    return f"compute-bound: {rate / peak:.0%} of the peak"


def _memory_bound(measurement: Measurement, memory_roof: float) -> str:
    each = measured_intensity(measurement)
    share = measurement.tflops / memory_roof
    return f"memory-bound: {each:.3g} operations a byte, at {share:.0%} of the bandwidth"


def _misaligned(measurement: Measurement, device: Device) -> str:
    """The reason for a product whose rows are not whole 16-byte loads. Otherwise empty."""
    kind = DTYPES[measurement.dtype]
    if device.kind != "gpu" or traits_of(measurement.backend).pads_rows or kind.operand_bytes > 2:
        return ""
    rows = {"nt": "k", "nn": "kn", "tn": "mn"}[measurement.layout]
    for side, element in [*((side, kind.operand) for side in rows), ("n", kind.output)]:
        size, step = getattr(measurement.shape, side), ROW_PADDING_BYTES // element.itemsize
        if size % step:
            return f"misaligned sizes: {side.upper()}={size} is not a multiple of {step}"
    return ""


def _unfilled(measurement: Measurement, device: Device) -> str:
    """The reason for a product that leaves its tiles or its last wave part empty, or else ""."""
    shape, sm_count = measurement.shape, device.sm_count
    if not sm_count:
        return ""
    ran = waves.tile_of(measurement.kernel)
    stacked = shape._replace(m=measurement.batch * shape.m)
    tile = ran or waves.best_tile(stacked, device.tiles or waves.COMMON_TILES, sm_count)
    # No tile spans two products, so they are tiled as one whose parts are padded.
    height, parts = tile.m * tile.cluster, measurement.groups or (shape.m,)
    shape = shape._replace(m=measurement.batch * sum(rows + -rows % height for rows in parts))
    in_tiles = float(waves.tile_fill(shape, tile)) * stacked.m / shape.m
    in_waves = float(waves.wave_fill(shape, tile, sm_count))
    if min(in_tiles, in_waves) >= WELL_FILLED:
        return ""
    tiles = f"{tile.m}x{tile.n} tiles{'' if ran else ' (assumed)'}"
    if in_tiles < in_waves:
        return f"partial tiles: its {tiles} are {in_tiles:.0%} full"
    count = int(waves.blocks(shape, tile))
    return f"a partial last wave: {count} {tiles} keep {sm_count} SMs {in_waves:.0%} busy"
