import pytest

from fleetsearch.hardware.peaks import (
    FormFactor,
    bandwidth_gbs,
    ceiling_tflops,
    datasheet_tflops,
    floor_tflops,
    form_factor,
)
from fleetsearch.records.device import Device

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
        ("NVIDIA B300 SXM6 AC", "fp8", 4500),
        ("NVIDIA B300 SXM6 AC", "int8", 153.5),
        ("NVIDIA GB300", "bf16", 2500),
        ("NVIDIA H20", "tf32", 74),
        ("NVIDIA H20-3e", "fp8", 296),
        ("NVIDIA L20", "int8", 239),
        ("NVIDIA RTX 6000 Ada Generation", "fp8", 728.5),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "fp8", 935.6),
        ("AMD Instinct MI300X VF", "fp8", 2614.9),
        ("AMD Instinct MI325X", "tf32", 653.7),
        ("AMD Instinct MI300X", "fp64", 163.4),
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
        ("NVIDIA RTX 6000 Ada Generation", (8, 9), 142, 2505),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", (12, 0), 188, 2280),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", (12, 0), 188, 2430),
        ("AMD Instinct MI300X", None, 304, 2100),
        ("AMD Instinct MI300A", None, 228, 2100),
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
        card("NVIDIA H100XM-80C", "bf16", (9, 0), 132),
        card(f"{H100} MIG 1g.10gb", "bf16", (9, 0), 16),
        card("NVIDIA RTX A1000", "bf16", (8, 6), 18),
        card(H100, "bf16", (8, 0), 132),
        card("Intel(R) Xeon(R) Platinum 8480+", "fp32"),
    ],
    ids=lambda device: device.model,
)
def test_an_unlisted_device_has_no_figures(device):
    assert {datasheet_tflops(device), ceiling_tflops(device, 1980), bandwidth_gbs(device)} == {None}
    assert (floor_tflops(device), form_factor(device)) == (None, None)


def test_an_unknown_type_or_clock_has_no_peak():
    assert datasheet_tflops(card("Tesla T4", "bf16")) is None
    assert datasheet_tflops(card("NVIDIA H800", "fp64")) is None
    assert ceiling_tflops(card(H100, "bf16", (9, 0), 132), None) is None
    assert bandwidth_gbs(card(H100, "bf16")) == 3350
    assert datasheet_tflops(card("NVIDIA GB10", "bf16", (12, 1))) is None
    assert bandwidth_gbs(card("NVIDIA GB10", "bf16", (12, 1))) == 273
    assert ceiling_tflops(card("NVIDIA GB300", "int8", (10, 3), 152), 2000) is None


@pytest.mark.parametrize(
    ("model", "slow", "healthy"),
    [
        (H100, 500, 653.6),
        ("NVIDIA H200", 500, 653.6),
        # The best shape's published rate, less what the audit's shapes cost on our H200.
        ("NVIDIA B200", 950, 1421 * 653.6 / 755),
        ("NVIDIA GB300", 1000, 1519 * 653.6 / 755),
        ("NVIDIA A100 80GB PCIe", 170, 258 * 653.6 / 755),
    ],
)
def test_a_floor_fails_a_slow_card_and_spares_a_weak_healthy_one(model, slow, healthy):
    assert slow < floor_tflops(card(model, "bf16")) < 0.85 * healthy
    assert floor_tflops(card(model, "fp16")) == floor_tflops(card(model, "bf16"))
    assert floor_tflops(card(model, "int8")) is None


@pytest.mark.parametrize(
    ("model", "form"),
    [
        ("NVIDIA A100-PCIE-40GB", FormFactor.CARD),
        ("Tesla V100-PCIE-32GB", FormFactor.CARD),
        ("NVIDIA H800 NVL", FormFactor.CARD),
        ("NVIDIA A100-SXM4-40GB", FormFactor.MODULE),
        ("Tesla T4", FormFactor.LOW_POWER),
        ("AMD Instinct MI300X", None),
    ],
)
def test_form_factors(model, form):
    assert form_factor(card(model, "fp16")) is form
