import pytest

from fleetsearch.model.device import Device
from fleetsearch.model.peaks import bandwidth_gbs, ceiling_tflops, datasheet_tflops

H100 = "NVIDIA H100 80GB HBM3"


def card(model, dtype, capability=None, sm_count=None):
    return Device("GPU-0", model, dtype, "gpu", sm_count=sm_count, capability=capability)


@pytest.mark.parametrize(
    ("model", "dtype", "published"),
    [
        (H100, "bf16", 989),
        (H100, "fp8", 1979),
        (H100, "tf32", 494.7),
        (H100, "fp32", 67),
        (H100, "fp64", 67),
        ("NVIDIA H100 PCIe", "int8", 1513),
        ("NVIDIA A100-SXM4-80GB", "int8", 624),
        ("NVIDIA A100 80GB PCIe", "fp64", 19.5),
        ("Tesla V100-SXM2-32GB", "fp64", 7.8),
        ("Tesla T4", "int8", 130),
        ("NVIDIA L4", "fp8", 242),
        ("NVIDIA L40", "int8", 362),
        ("NVIDIA L40S", "fp8", 733),
        ("NVIDIA GeForce RTX 4090", "int8", 660.6),
        ("NVIDIA GeForce RTX 4090", "tf32", 82.6),
        ("NVIDIA GB200", "fp8", 5000),
    ],
)
def test_datasheet_figures_are_the_published_dense_ones(model, dtype, published):
    assert datasheet_tflops(card(model, dtype)) == pytest.approx(published, rel=0.007)


@pytest.mark.parametrize(
    ("model", "capability", "sm_count", "boost_mhz"),
    [
        ("Tesla V100-SXM2-16GB", (7, 0), 80, 1530),
        ("Tesla T4", (7, 5), 40, 1590),
        ("NVIDIA A100-SXM4-40GB", (8, 0), 108, 1410),
        ("NVIDIA A30", (8, 0), 56, 1440),
        ("NVIDIA A10", (8, 6), 72, 1695),
        ("NVIDIA A10G", (8, 6), 80, 1710),
        ("NVIDIA A40", (8, 6), 84, 1740),
        ("NVIDIA RTX A6000", (8, 6), 84, 1800),
        ("NVIDIA GeForce RTX 3090", (8, 6), 82, 1695),
        ("NVIDIA L4", (8, 9), 58, 2040),
        ("NVIDIA L40", (8, 9), 142, 2490),
        ("NVIDIA GeForce RTX 4090", (8, 9), 128, 2520),
        (H100, (9, 0), 132, 1830),
        ("NVIDIA H100 PCIe", (9, 0), 114, 1620),
        ("NVIDIA GeForce RTX 5090", (12, 0), 170, 2407),
    ],
)
def test_the_ceiling_at_the_rated_clock_is_the_datasheet(model, capability, sm_count, boost_mhz):
    device = card(model, "fp16", capability, sm_count)
    assert ceiling_tflops(device, boost_mhz) == pytest.approx(datasheet_tflops(device), rel=0.005)


def test_an_honest_rate_above_the_datasheet_is_under_the_ceiling():
    device = card("NVIDIA GeForce RTX 5090", "fp8", (12, 0), 170)
    assert datasheet_tflops(device) < 600 < ceiling_tflops(device, 2407)


@pytest.mark.parametrize(
    "device",
    [
        card("NVIDIA H20", "bf16", (9, 0), 78),
        card(f"{H100} MIG 1g.10gb", "bf16", (9, 0), 16),
        card("NVIDIA RTX A1000", "bf16", (8, 6), 18),
        card(H100, "bf16", (8, 0), 132),
        card("Intel(R) Xeon(R) Platinum 8480+", "fp32"),
    ],
    ids=lambda device: device.model,
)
def test_an_unlisted_device_has_no_figures(device):
    assert {datasheet_tflops(device), ceiling_tflops(device, 1980), bandwidth_gbs(device)} == {None}


def test_an_unknown_type_or_clock_has_no_peak():
    assert datasheet_tflops(card("Tesla T4", "bf16")) is None
    assert datasheet_tflops(card("NVIDIA H800", "fp64")) is None
    assert ceiling_tflops(card(H100, "bf16", (9, 0), 132), None) is None
    assert bandwidth_gbs(card(H100, "bf16")) == 3350
