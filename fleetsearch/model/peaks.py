"""What NVIDIA's GPUs can do on paper: dense rates, with fp32 accumulation (int32 for int8).

Compute capability alone does not fix the rate, as some models have their tensor cores held back.
So a model that is not listed has no peak, rather than its architecture's.
"""

import re
from dataclasses import dataclass, field

from fleetsearch.model.device import Device

_TYPES = "fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8"
# Operations per clock and SM on the fastest unit for the type. A multiply-add counts as two.
_PER_CLOCK = {
    capability: dict(zip(_TYPES, rates, strict=True))
    for capability, rates in {
        (7, 0): (64, 128, None, 1024, None, None, None),
        (7, 5): (4, 128, None, 1024, None, None, 2048),
        (8, 0): (128, 128, 1024, 2048, 2048, None, 4096),
        (8, 6): (4, 256, 512, 1024, 1024, None, 2048),
        (8, 9): (4, 256, 512, 1024, 1024, 2048, 2048),
        (9, 0): (256, 256, 2048, 4096, 4096, 8192, 8192),
        (10, 0): (128, 256, 4096, 8192, 8192, 16384, 16384),
        (12, 0): (4, 256, 512, 1024, 1024, 2048, 2048),
    }.items()
}
_FP32_SUMS = frozenset({"tf32", "fp16", "bf16", "fp8"})  # GeForce runs these at half rate


@dataclass(frozen=True)
class _Model:
    pattern: str  # for the end of the name that the driver gives
    capability: tuple[int, int]
    fp16_tflops: float | None  # the other tensor types follow from this
    fp32_tflops: float | None  # and fp64 from this; Hopper's two assume different clocks
    bandwidth_gbs: float | None
    halved: frozenset[str] = frozenset()
    unknown: frozenset[str] = frozenset()
    published: dict[str, float] = field(default_factory=dict)  # figures that do not follow

    def per_clock(self, dtype: str) -> float | None:
        rate = None if dtype in self.unknown else _PER_CLOCK[self.capability].get(dtype)
        return rate and rate / (2 if dtype in self.halved else 1)


_NO_FP64 = frozenset({"fp64"})
_MODELS = (
    _Model(r"V100-SXM2-\d+GB", (7, 0), 125.0, 15.7, 900),
    _Model(r"V100-PCIE-\d+GB", (7, 0), 112.0, 14.0, 900),
    _Model(r"V100S-PCIE-\d+GB", (7, 0), 130.0, 16.4, 1134),
    _Model(r"T4", (7, 5), 65.0, 8.1, 320),
    _Model(r"A[18]00-(SXM4|PCIE)-40GB", (8, 0), 312.0, 19.5, 1555),
    _Model(r"A[18]00-SXM4-80GB", (8, 0), 312.0, 19.5, 2039),
    _Model(r"A[18]00 80GB PCIe", (8, 0), 312.0, 19.5, 1935),
    _Model(r"A30", (8, 0), 165.0, 10.3, 933),
    _Model(r"A10", (8, 6), 125.0, 31.2, 600),
    _Model(r"A10G", (8, 6), 70.0, 35.0, 600, _FP32_SUMS, frozenset({"int8"})),
    _Model(r"A40", (8, 6), 149.7, 37.4, 696),
    _Model(r"RTX A6000", (8, 6), 154.8, 38.7, 768),
    _Model(r"GeForce RTX 3090", (8, 6), 71.2, 35.6, 936, _FP32_SUMS),
    _Model(r"GeForce RTX 3090 Ti", (8, 6), 80.0, 40.0, 1008, _FP32_SUMS),
    _Model(r"L4", (8, 9), 121.0, 30.3, 300),
    _Model(r"L40", (8, 9), 181.0, 90.5, 864, _FP32_SUMS | {"int8"}),
    _Model(r"L40S", (8, 9), 362.0, 91.6, 864, published={"tf32": 183, "fp8": 733, "int8": 733}),
    _Model(r"GeForce RTX 4080", (8, 9), 97.5, 48.7, 717, _FP32_SUMS),
    _Model(r"GeForce RTX 4090", (8, 9), 165.2, 82.6, 1008, _FP32_SUMS),
    _Model(r"H100 80GB HBM3", (9, 0), 989.4, 66.9, 3350),
    _Model(r"H100 PCIe", (9, 0), 756.5, 51.2, 2000),
    _Model(r"H100 NVL", (9, 0), 835.5, 60.0, 3900),
    _Model(r"H800", (9, 0), 989.4, 66.9, 3350, unknown=_NO_FP64),
    _Model(r"H800 PCIe", (9, 0), 756.5, 51.2, 2000, unknown=_NO_FP64),
    _Model(r"H200", (9, 0), 989.4, 66.9, 4800),
    _Model(r"H200 NVL", (9, 0), 835.5, 60.0, 4800),
    _Model(r"GH200 144GB? HBM3e", (9, 0), 989.4, 66.9, 4900),
    _Model(r"GH200 (96|120|480)GB( HBM3)?", (9, 0), 989.4, 66.9, 4000),
    _Model(r"B200", (10, 0), 2250.0, None, 8000),
    _Model(r"GB200", (10, 0), 2500.0, None, 8000),
    _Model(r"RTX PRO 6000 Blackwell Workstation Edition", (12, 0), 503.8, 126.0, 1792),
    # Its block-scaled fp8 instruction is not held back, so the ceiling is twice the datasheet's.
    _Model(
        r"GeForce RTX 5090", (12, 0), 209.5, 104.8, 1792, _FP32_SUMS - {"fp8"},
        published={"fp8": 419},
    ),
    # The other GeForce cards have a ceiling at a measured clock, but no figures here.
    _Model(r"GeForce RTX 20\d\d.*", (7, 5), None, None, None, _FP32_SUMS),
    _Model(r"GeForce RTX 30\d\d.*", (8, 6), None, None, None, _FP32_SUMS),
    _Model(r"GeForce RTX 40\d\d.*", (8, 9), None, None, None, _FP32_SUMS),
    _Model(r"GeForce RTX 50\d\d.*", (12, 0), None, None, None, _FP32_SUMS - {"fp8"}),
)  # fmt: skip


def _model(device: Device) -> _Model | None:
    for model in _MODELS:
        named = re.search(rf"(^|\s)({model.pattern})$", device.model, re.IGNORECASE)
        if named and device.capability in (None, model.capability):
            return model
    return None


def datasheet_tflops(device: Device) -> float | None:
    """The maker's dense peak for `device.dtype`. A card that boosts higher can honestly beat it."""
    model = _model(device)
    if model is None or (rate := model.per_clock(device.dtype)) is None:
        return None
    if device.dtype in model.published:
        return float(model.published[device.dtype])
    if device.dtype in ("fp32", "fp64"):
        tflops, its_rate = model.fp32_tflops, model.per_clock("fp32")
    else:
        tflops, its_rate = model.fp16_tflops, model.per_clock("fp16")
    return tflops * rate / its_rate if tflops and its_rate else None


def ceiling_tflops(device: Device, clock_mhz: float | None) -> float | None:
    """The most that the device's SMs can do for `device.dtype` at this clock."""
    model = _model(device)
    rate = model.per_clock(device.dtype) if model else None
    if not (rate and device.sm_count and clock_mhz):
        return None
    return device.sm_count * clock_mhz * rate / 1e6


def bandwidth_gbs(device: Device) -> float | None:
    """The maker's figure for the bandwidth of device memory."""
    model = _model(device)
    return model.bandwidth_gbs if model else None
