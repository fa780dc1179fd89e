"""The roofline's arithmetic, and the sizes that it measures."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.commands.roofline.roofs import bandwidths
from fleetsearch.fleet.options import DTYPES
from fleetsearch.hardware import workloads
from fleetsearch.hardware.memory import fits
from fleetsearch.hardware.roofline import intensity, reason, roof_tflops
from fleetsearch.model import waves
from fleetsearch.records.device import Device
from fleetsearch.records.reading import Reading
from fleetsearch.records.results import Measurement
from fleetsearch.records.roofline import Transfer
from fleetsearch.records.shape import Shape

H100 = Device("GPU-0", "NVIDIA H100 80GB HBM3", "bf16", "gpu", sm_count=132, max_clock_mhz=1980)
UNKNOWN = Device("0", "some accelerator", "bf16", "command")


def measured(shape, tflops, **facts):
    shape = Shape(*shape)
    return Measurement(shape, "cublas", "bf16", "GPU-0", shape.operations / tflops / 1e12, **facts)


def test_intensity_counts_each_matrix_in_its_own_type():
    assert intensity(Shape(300, 300, 300), "bf16") == 100
    assert intensity(Shape(300, 300, 300), "int8") == 100  # its output is four bytes wide
    assert (roof_tflops(100, 989, 3350), roof_tflops(300, 989, 3350)) == (335, 989)


@pytest.mark.parametrize(
    ("shape", "tflops", "reading", "cause"),
    [
        ((8192, 8448, 8192), 720, Reading(1450, throttle=0x4), "compute-bound"),
        ((8192, 8448, 8192), 500, Reading(1450, throttle=0x44), "throttled"),
        ((8192, 8448, 8192), 450, Reading(1089), "throttled"),
        ((8192, 8448, 8192), 200, Reading(1980), "unknown"),
        ((8, 8192, 8192), 22, Reading(), "memory-bound"),
        ((64, 64, 64), 0.2, Reading(), "launch-bound"),
        ((8192, 50257, 4096), 150, Reading(), "misaligned sizes"),
        ((136, 16896, 8192), 180, Reading(), "partial tiles"),
        ((1024, 1280, 16384), 400, Reading(), "a partial last wave"),
    ],
)
def test_the_reason_for_a_rate_on_an_h100(shape, tflops, reading, cause):
    assert reason(measured(shape, tflops, reading=reading), H100).startswith(f"{cause}: ")


def test_a_rate_near_the_ceiling_is_put_down_to_the_clock():
    result = measured((1536, 5632, 20480), 857, reading=Reading(1617, nvml_clock_mhz=1980))
    busy = "the tensor cores are busy in 98% of cycles, and power holds the clock at 1,617 MHz"
    assert reason(result, H100) == f"compute-bound: {busy}"


def test_a_batch_fills_the_waves_that_one_product_leaves_empty():
    one = measured((256, 256, 7168), 30)
    batch = replace(one, batch=264, seconds=264 * one.shape.operations / 504e12)
    assert reason(one, H100, 989, 1e6).startswith("a partial last wave")
    assert reason(batch, H100, 989, 1e6).startswith("compute-bound")


def test_each_group_has_its_own_b_and_its_own_partial_tile():
    few_rows = measured((512, 8192, 8192), 24, groups=(8,) * 64)
    assert reason(few_rows, H100).startswith("memory-bound: 7.98 operations a byte")
    assert reason(few_rows, H100, 989, 1e6).startswith("partial tiles")


def test_our_kernels_tile_is_known_not_assumed():
    theirs = measured((136, 16896, 8192), 180)
    ours = replace(theirs, kernel="wgmma_bf16_128x224x64_s4_c1_hold, split-K 3")
    assert "(assumed)" in reason(theirs, H100)
    assert reason(ours, H100) == "partial tiles: its 128x224 tiles are 53% full"


def test_no_roof_is_blamed_that_is_not_known():
    thin, cube = measured((8, 8192, 8192), 6), measured((4096, 4096, 4096), 80)
    assert [reason(each, UNKNOWN).split(":")[0] for each in (thin, cube)] == ["unknown"] * 2
    assert reason(thin, UNKNOWN, 100).startswith("unknown")
    assert reason(thin, UNKNOWN, 100, 1000).startswith("memory-bound")
    assert reason(cube, UNKNOWN, 100, 1000).startswith("compute-bound")


@given(st.tuples(*[st.integers(1, 2**24)] * 3), st.floats(1e-6, 2000), st.booleans())
def test_every_measurement_gets_a_cause_and_its_evidence(shape, tflops, known):
    _, evidence = reason(measured(shape, tflops), H100 if known else UNKNOWN).split(": ")
    assert evidence


@given(st.sampled_from(DTYPES), st.integers(2**22, 2**37), st.integers(8, 200))
def test_chosen_shapes_fit_and_fill_their_waves(dtype, memory_bytes, sm_count):
    device = replace(H100, dtype=dtype, memory_bytes=memory_bytes, sm_count=sm_count)
    assert fits(workloads.heavy_shapes(device), dtype, memory_bytes).all()
    (shape,) = workloads.whole_waves(device, 8192)
    assert waves.efficiency(shape, waves.COMMON_TILES[0], sm_count) > 0.98


def test_a_bandwidth_comes_only_from_sizes_that_can_be_its_own():
    sweep = [Transfer("copy", *each) for each in [(1, 900), (32, 50), (128, 30), (512, 10)]]
    assert bandwidths(sweep, 64) == (10, 50)
    assert bandwidths(sweep[:3], 64) == (None, 50)
    assert bandwidths(sweep, None) == (10, None)
