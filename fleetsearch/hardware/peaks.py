"""What GPUs can do: on paper, and when healthy. Dense rates, with fp32 sums (int32 for int8).

Compute capability alone does not fix the rate, as some models have their tensor cores held back.
So a model that is not listed has no peak, rather than its architecture's.

The peaks are the makers', as these quote them:
- stas00/ml-engineering, compute/accelerator: A100, H100, H200, GH200, B200, GB200, L40S, MI325X.
- ai-dynamo/aiconfigurator, systems/*.yaml: A30, H20, B300, GB300, GB10, RTX PRO 6000 Server.
- Lightning's fabric/utilities/throughput.py: V100, T4, A10, A40, L4, L40, the RTX 30 and 40 cards.
- ROCm's "MI300 series microarchitecture": MI300X; MI300A has six of its eight dies.
- Public quotations of their datasheets: A10G, L20, H100 NVL, RTX 5090, RTX 6000 Ada, the other
  RTX PRO 6000s, and the other bandwidths.
"""

import re
from dataclasses import dataclass, field
from enum import Enum

from fleetsearch.records.device import Device

_TYPES = "fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8"
_CDNA3 = (9, 4)  # as HIP numbers it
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
        _CDNA3: (256, 256, 1024, 2048, 2048, 4096, 4096),
        (10, 0): (128, 256, 4096, 8192, 8192, 16384, 16384),
        (10, 3): (None, 256, 4096, 8192, 8192, 16384, None),
        (12, 0): (4, 256, 512, 1024, 1024, 2048, 2048),
        (12, 1): (None,) * 7,  # NVIDIA gives only a sparse fp4 rate
    }.items()
}
_FP32_SUMS = "tf32", "fp16", "bf16", "fp8"
_HALF_SUMS = dict.fromkeys(_FP32_SUMS, 0.5)  # as GeForce runs them
_HALF_TENSORS = _HALF_SUMS | {"int8": 0.5}
_NO_FP64 = {"fp64": 0.0}
_H20 = dict.fromkeys(_HALF_TENSORS, 0.25) | _NO_FP64
# Its block-scaled fp8 instruction is not held back, so the ceiling is twice the datasheet's.
_GEFORCE_50 = _HALF_SUMS | {"fp8": 1.0}

# Floors, in TFLOP/s. Two of our H200s differ by 3%, and fp16 is 4% slower than bf16 on them.
_OUR_H200 = 653.6  # sustained on the audit's shapes. H100 and H800 have its processor and 700 W
_HOPPER_FLOOR = 0.82 * _OUR_H200
# Others publish the sustained rate of their best shape: 755 for an H200, where the floor above is
# 71% of that. These are from the MSMF column of ml-engineering's table. A model with the same
# processor and more power shares the floor. The L40S's is aiconfigurator's 32768x16384x16384.
_A100_FLOOR, _H200_NVL_FLOOR, _B200_FLOOR, _B300_FLOOR, _L40S_FLOOR = (
    0.70 * published for published in (258, 665, 1439, 1519, 188)
)


class FormFactor(Enum):
    """How much power a model has for its size, and so how near its peak it can stay."""

    MODULE = "module"  # SXM, or on a board with its CPU
    CARD = "PCIe card"
    LOW_POWER = "low-power card"


_MODULE, _CARD, _LOW_POWER = FormFactor


@dataclass(frozen=True)
class _Model:
    """The published facts of one GPU model."""

    pattern: str  # for the end of the name that the driver gives
    capability: tuple[int, int]
    form: FormFactor | None
    fp16_tflops: float | None  # the other tensor types follow from this
    fp32_tflops: float | None  # and fp64 from this; Hopper's two assume different clocks
    bandwidth_gbs: float | None
    shares: dict[str, float] = field(default_factory=dict)  # of the usual rate; 0 is unknown
    published: dict[str, float] = field(default_factory=dict)  # figures that do not follow
    floor: float | None = None

    def per_clock(self, dtype: str) -> float | None:
        return (_PER_CLOCK[self.capability].get(dtype) or 0) * self.shares.get(dtype, 1.0) or None


_PRO_6000 = "RTX PRO 6000 Blackwell"
_MODELS = (
    _Model(r"V100-SXM2-\d+GB", (7, 0), _MODULE, 125.0, 15.7, 900),
    _Model(r"V100-PCIE-\d+GB", (7, 0), _CARD, 112.0, 14.0, 900),
    _Model(r"V100S-PCIE-\d+GB", (7, 0), _CARD, 130.0, 16.4, 1134),
    _Model(r"T4", (7, 5), _LOW_POWER, 65.0, 8.1, 320),
    _Model(r"A[18]00-SXM4-40GB", (8, 0), _MODULE, 312.0, 19.5, 1555, floor=_A100_FLOOR),
    _Model(r"A[18]00-SXM4-80GB", (8, 0), _MODULE, 312.0, 19.5, 2039, floor=_A100_FLOOR),
    _Model(r"A[18]00-PCIE-40GB", (8, 0), _CARD, 312.0, 19.5, 1555),
    _Model(r"A[18]00 80GB PCIe", (8, 0), _CARD, 312.0, 19.5, 1935, floor=_A100_FLOOR),
    _Model(r"A30", (8, 0), _CARD, 165.0, 10.3, 933),
    _Model(r"A10", (8, 6), _CARD, 125.0, 31.2, 600),
    _Model(r"A10G", (8, 6), _CARD, 70.0, 35.0, 600, _HALF_SUMS | {"int8": 0.0}),
    _Model(r"A40", (8, 6), _CARD, 149.7, 37.4, 696),
    _Model(r"RTX A6000", (8, 6), _CARD, 154.8, 38.7, 768),
    _Model(r"GeForce RTX 3090", (8, 6), _CARD, 71.2, 35.6, 936, _HALF_SUMS),
    _Model(r"GeForce RTX 3090 Ti", (8, 6), _CARD, 80.0, 40.0, 1008, _HALF_SUMS),
    _Model(r"L4", (8, 9), _LOW_POWER, 121.0, 30.3, 300),
    _Model(r"L20", (8, 9), _CARD, 119.5, 59.8, 864, _HALF_TENSORS),
    _Model(r"L40", (8, 9), _CARD, 181.0, 90.5, 864, _HALF_TENSORS),
    _Model(
        r"L40S", (8, 9), _CARD, 362.0, 91.6, 864,
        published={"tf32": 183, "fp8": 733, "int8": 733}, floor=_L40S_FLOOR,
    ),
    _Model(r"RTX 6000 Ada Generation", (8, 9), _LOW_POWER, 364.2, 91.1, 960),
    _Model(r"GeForce RTX 4080", (8, 9), _CARD, 97.5, 48.7, 717, _HALF_SUMS),
    _Model(r"GeForce RTX 4090", (8, 9), _CARD, 165.2, 82.6, 1008, _HALF_SUMS),
    _Model(r"H100 80GB HBM3", (9, 0), _MODULE, 989.4, 66.9, 3350, floor=_HOPPER_FLOOR),
    _Model(r"H100 PCIe", (9, 0), _CARD, 756.5, 51.2, 2000),
    _Model(r"H100 NVL", (9, 0), _CARD, 835.5, 60.0, 3900),
    _Model(r"H800", (9, 0), _MODULE, 989.4, 66.9, 3350, _NO_FP64, floor=_HOPPER_FLOOR),
    _Model(r"H800 PCIe", (9, 0), _CARD, 756.5, 51.2, 2000, _NO_FP64),
    _Model(r"H800 NVL", (9, 0), _CARD, None, None, None, _NO_FP64),
    _Model(r"H20", (9, 0), _MODULE, 148.0, None, 4000, _H20),
    _Model(r"H20-3e", (9, 0), _MODULE, 148.0, None, 4917, _H20),
    _Model(r"H200", (9, 0), _MODULE, 989.4, 66.9, 4800, floor=_HOPPER_FLOOR),
    _Model(r"H200 NVL", (9, 0), _CARD, 835.5, 60.0, 4800, floor=_H200_NVL_FLOOR),
    # No floor: a GH200 shares its power with its CPU, as each site sees fit.
    _Model(r"GH200 144GB? HBM3e", (9, 0), _MODULE, 989.4, 66.9, 4800),
    _Model(r"GH200 (96|120|480)GB( HBM3)?", (9, 0), _MODULE, 989.4, 66.9, 4000),
    _Model(r"B200", (10, 0), _MODULE, 2250.0, None, 8000, floor=_B200_FLOOR),
    _Model(r"GB200", (10, 0), _MODULE, 2500.0, None, 8000, floor=_B200_FLOOR),
    _Model(
        r"B300( SXM6( [AP]C)?)?", (10, 3), _MODULE, 2250.0, None, 7750,
        published={"int8": 153.5}, floor=_B300_FLOOR,
    ),
    _Model(
        r"GB300", (10, 3), _MODULE, 2500.0, None, 8000, published={"int8": 165}, floor=_B300_FLOOR
    ),
    _Model(r"GB10", (12, 1), _LOW_POWER, None, None, 273),
    _Model(f"{_PRO_6000} Workstation Edition", (12, 0), _CARD, 503.8, 126.0, 1792),
    _Model(f"{_PRO_6000} Max-Q Workstation Edition", (12, 0), _LOW_POWER, 438.9, 109.7, 1792),
    _Model(f"{_PRO_6000} Server Edition", (12, 0), _CARD, 467.8, 120.0, 1597),
    _Model(r"GeForce RTX 5090", (12, 0), _CARD, 209.5, 104.8, 1792, _GEFORCE_50, {"fp8": 419}),
    # No form or floor: a partition of one of these has the name of the whole.
    _Model(r"MI300X( VF| OAM)?", _CDNA3, None, 1307.4, 163.4, 5300),
    _Model(r"MI325X( VF| OAM)?", _CDNA3, None, 1307.4, 163.4, 6000),
    _Model(r"MI300A( Accelerator)?", _CDNA3, None, 980.6, 122.6, 5300),
    # The other GeForce cards have a ceiling at a measured clock, but no figures here.
    _Model(r"GeForce RTX 20\d\d.*", (7, 5), _CARD, None, None, None, _HALF_SUMS),
    _Model(r"GeForce RTX 30\d\d.*", (8, 6), _CARD, None, None, None, _HALF_SUMS),
    _Model(r"GeForce RTX 40\d\d.*", (8, 9), _CARD, None, None, None, _HALF_SUMS),
    _Model(r"GeForce RTX 50\d\d.*", (12, 0), _CARD, None, None, None, _GEFORCE_50),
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
    if model and device.dtype in model.published:
        return float(model.published[device.dtype])
    if model is None or (rate := model.per_clock(device.dtype)) is None:
        return None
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


def floor_tflops(device: Device) -> float | None:
    """What every healthy card of the model sustains at its default power limit, with room to spare.

    It holds for large bf16 and fp16 products, on a kernel that is as fast as the vendor's.
    """
    model = _model(device)
    return model.floor if model and device.dtype in ("bf16", "fp16") else None


def form_factor(device: Device) -> FormFactor | None:
    """The model's FormFactor. None if it is not listed, or the device may be only a part of one."""
    model = _model(device)
    return model.form if model else None
