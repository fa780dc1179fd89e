"""The emulator itself: it agrees with code that we did not write, and it catches bugs."""

import struct
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm.variants import Plan
from fleetsearch_kernels.runtime import driver
from fleetsearch_kernels.runtime.matrix import DeviceMatrix
from tests import emulator
from tests.emulator import tensor
from tests.kernels.cases import FMA, LARGEST, MMA, NARROW, SWAPPED, TURNED, TURNED_MMA
from tests.kernels.emulated import EmulatedGpu, assert_product, operands

pytestmark = pytest.mark.usefixtures("quick_builds")
TRITON = Path(__file__).with_name("triton")


@pytest.mark.parametrize("path", sorted(TRITON.glob("*_sm*.ptx")), ids=lambda path: path.stem)
def test_tritons_kernels_come_out_right(path):
    (family, dtype, _), text, gpu = path.stem.split("_"), path.read_text(), EmulatedGpu("")
    types = DTYPES[dtype]
    m, n = (32, 16) if family == "mma" else (64, 128 // types.output.itemsize)
    k = 128 // types.operand.itemsize
    (a, _), (b, _), (c, _) = (
        gpu.matrix(*matrix, extra_pitch_bytes=0)
        for matrix in ((m, k, types.operand), (n, k, types.operand), (m, n, types.output))
    )
    a[:], b[:] = (
        x.astype(np.float16) if dtype == "tf32" else x for x in operands(dtype, (m, n, k))
    )
    params = [bytes(size) for size in emulator.parameter_sizes(text)]
    for i, x in enumerate((a, b, c)):
        if family == "mma":
            params[i] = struct.pack("q", x.ctypes.data)
        else:  # each map is followed by its sizes and strides, which the kernel does not read
            sides = x.shape[::-1]
            params[5 * i] = emulator.encode_tensor_map(
                x.itemsize // 2, x.ctypes.data, sides, [128], sides
            )
    emulator.launch(
        text, 1, 32 if family == "mma" else 128, 2**15, params, allocations=gpu.allocations
    )
    assert_product(dtype, a, b, c)


@pytest.mark.parametrize(
    ("family", "n"), [("mma", 16), ("wgmma", 16), ("wgmma", 32), ("wgmma", 128)]
)
def test_tritons_transposed_kernels_come_out_right(family, n):
    text, gpu = (TRITON / f"transposed_{family}_{n}.ptx").read_text(), EmulatedGpu("")
    a, b = operands("bf16", (32 if family == "mma" else 64, n, 64))
    params = [bytes(size) for size in emulator.parameter_sizes(text)]
    if family == "mma":
        stored = [gpu.stored(x, 0)[0] for x in (a.T, b.T, np.zeros((32, n), a.dtype))]
        params[:3] = [struct.pack("q", x.ctypes.data) for x in stored]
    else:
        matrices = a.T, np.stack([-b.T, b.T]), np.zeros((n, 64), a.dtype)
        stored = [gpu.stored(x, 0)[0] for x in matrices]
        for at, x, given in zip((0, 5, 12), stored, matrices, strict=True):
            sides, span = given.shape[::-1], min(128, x.strides[0])
            strides, box = 2 * np.cumprod(sides[:-1]), (span // 2, sides[1], 1)[: len(sides)]
            swizzle = span.bit_length() - 5
            params[at] = emulator.encode_tensor_map(1, x.ctypes.data, sides, strides, box, swizzle)
    threads = 32 if family == "mma" else 128
    emulator.launch(text, 1, threads, 2**16, params, allocations=gpu.allocations)
    assert_product("bf16", a, b, stored[2] if family == "mma" else stored[2].T)


@pytest.mark.parametrize(("mode", "width"), [(1, 8), (2, 4), (3, 2)])
def test_transposed_descriptors_are_those_of_cutlass(mode, width):
    """Triton's narrow operands have one box, so they do not try the leading offset.

    In chunks, CuTe's make_gmma_desc has Swizzle<B,4,3> o ((W,n),(8,k)):((1,LBO),(W,SBO)).
    """
    leading, stride, (k, chunk) = 64 * width, 8 * width, np.ogrid[:16, : 3 * width]
    plain = chunk % width + chunk // width * leading + k % 8 * width + k // 8 * stride
    ours = tensor.described(mode << 62 | stride << 32 | leading << 16, 0, 24 * width, True)
    assert np.array_equal(ours, plain ^ plain >> 3 & width - 1)


def test_hoppers_fp64_fragments_are_those_of_cutlass():
    """Triton never emits m16n8k4. These strides are from CuTe's MMA_Traits, in column-major."""
    group, thread = np.divmod(np.arange(32), 4)
    a = [16 * thread + group + 8 * value for value in range(2)]
    b = [8 * thread + group]
    c = [32 * thread + group + 16 * (value % 2) + 8 * (value // 2) for value in range(4)]
    for theirs, ours, sides in (
        (a, tensor.fragment(16, 4, 1)[..., 0], (16, 4)),
        (b, tensor.fragment(8, 4, 1)[..., 0], (8, 4)),
        (c, tensor.accumulators(16, 8), (16, 8)),
    ):
        assert np.array_equal(np.unravel_index(theirs, sides, "F"), np.unravel_index(ours, sides))


BUGS = {
    "no wait for a load": (LARGEST, r"again: mbarrier[^}]*", ""),
    "a stage released early": (LARGEST, r"wait_group.sync.aligned 1", "wait_group.sync.aligned 2"),
    "sums read early": (LARGEST, r"wgmma.wait_group.sync.aligned 0;", ""),
    "a box reused early": (LARGEST, r"wait_group.read 1", "wait_group.read 2"),
    "an exit during a store": (LARGEST, r"cp.async.bulk.wait_group.read 0;", ""),
    "no wait for the last kernel": (LARGEST, r"griddepcontrol.wait;", ""),
    "no proxy fence": (LARGEST, r"fence.proxy.async.shared::cta;", ""),
    "no cluster barrier": (NARROW, r"barrier.cluster.wait;", ""),
    "no multicast": (LARGEST, r"\.multicast::cluster (.*), %rs\d+;", r" \1;"),
    "a box copied past the edge": (NARROW, r"@inside st.global", "st.global"),
    "a swapped tile stored upright": (SWAPPED, r"\.trans\.", "."),
    "an operand not transposed": (TURNED, r"p, 1, 1, 1, 1;", "p, 1, 1, 0, 1;"),
    "a late cp.async wait": (MMA, r"cp.async.wait_group 2", "cp.async.wait_group 3"),
    "no barrier between steps": (MMA, r"bar.sync 0;", ""),
    "padding read as K": (MMA, r"\[at\], 16, %r\d+", "[at], 16"),
    "rows read past the end": (MMA, r"@p cp.async", "cp.async"),
    "rows read past K": (TURNED_MMA, r"16, size", "16"),
    "stores past the edge": (FMA, r"@p st.global", "st.global"),
    "no barrier between buffers": (FMA, r"bar.sync 0;", ""),
}


def run_under_several_schedules(variant, edit=None):
    shape = variant.m + 9, variant.n + 7, 6 * variant.k + 3
    for seed in range(6):
        EmulatedGpu("sm_90a", seed=seed, edit=edit).check(Plan(variant), shape)


@pytest.mark.parametrize(
    "variant",
    [
        NARROW,
        MMA,
        *(
            pytest.param(x, marks=pytest.mark.exhaustive)
            for x in (LARGEST, SWAPPED, TURNED, TURNED_MMA, FMA)
        ),
    ],
    ids=lambda each: each.name,
)
def test_no_schedule_upsets_the_real_kernel(variant):
    run_under_several_schedules(variant)


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    variant, *edit = BUGS[bug]
    with pytest.raises((emulator.EmulationError, AssertionError)):
        run_under_several_schedules(variant, edit)


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda matrix, rows: (matrix, max(rows, 32)), "rows outside a matrix"),
        (lambda matrix, rows: (replace(matrix, rows=128), rows), "not inside one allocation"),
    ],
    ids=["a box that is not shortened", "a matrix rounded up to whole tiles"],
)
def test_loads_outside_an_operand_are_caught(monkeypatch, wrong, error):
    right = driver.tensor_map
    monkeypatch.setattr(driver, "tensor_map", lambda *args, **how: right(*wrong(*args), **how))
    with pytest.raises(emulator.EmulationError, match=error):
        run_under_several_schedules(NARROW)


@pytest.mark.parametrize(("pitch_bytes", "promotion"), [(128, 3), (192, 3), (144, 2), (160, 2)])
def test_unaligned_rows_get_the_smaller_l2_promotion(monkeypatch, pitch_bytes, promotion):
    """In CUtensorMapL2promotion, 2 is 128 bytes and 3 is 256."""
    library = mock.Mock(**{"cuTensorMapEncodeTiled.return_value": 0})
    monkeypatch.setattr(driver, "_library", lambda: library)
    driver.tensor_map(DeviceMatrix(0, 8, 128, pitch_bytes, np.dtype("i1")), 8)
    assert library.cuTensorMapEncodeTiled.call_args.args[10] == promotion


def run(body, threads=32, shared_bytes=0, **options):
    text = f""".extern .shared .align 16 .b8 smem[];
        .entry k(.param .u64 k_param_0)\n{{ .reg .b32 r<3>; .reg .b64 a; .reg .pred p;
        ld.param.u64 a, [k_param_0]; mov.u32 r0, %tid.x; mov.u32 r1, smem; {body} ret; }}"""
    memory = np.zeros(64, np.uint32)
    params, allocations = [struct.pack("q", memory.ctypes.data)], [(memory.ctypes.data, 256)]
    emulator.launch(text, 1, threads, shared_bytes, params, allocations=allocations, **options)
    return memory


def test_faults_are_named():
    assert run("mad.wide.u32 a, r0, 4, a; st.global.u32 [a], r0;", 64).tolist() == [*range(64)]
    with pytest.raises(emulator.IllegalAddress, match="allocation"):
        run("mad.wide.u32 a, r0, 4, a; st.global.u32 [a], r0;", 65)
    with pytest.raises(emulator.IllegalAddress, match="misaligned"):
        run("st.global.u32 [a+2], r0;")
    with pytest.raises(emulator.IllegalAddress, match="shared"):
        run("st.shared.u32 [r1+16], r0;", shared_bytes=16)
    with pytest.raises(emulator.Deadlock):
        run("mbarrier.init.b64 [r1], 1; mbarrier.try_wait.parity.b64 p, [r1], 0;", 1, 16)
    with pytest.raises(emulator.EmulationError, match="bank conflict"):
        run(
            "mad.lo.u32 r1, r0, 8, r1; st.shared.u32 [r1], r0;", 32, 256, forbid_bank_conflicts=True
        )


def test_a_test_sets_the_special_registers():
    chip = emulator.Chip(5, lambda _: 8, clock64=lambda sm: 2**32 + sm, globaltimer=lambda _: 9)
    body = """.reg .b64 t; mov.u32 r0, %smid; mov.u32 r1, %nsmid; st.global.v2.u32 [a], {r0, r1};
        mov.u64 t, %clock64; st.global.u64 [a+8], t;
        mov.u64 t, %globaltimer; st.global.u64 [a+16], t;"""
    assert run(body, 1, chip=chip)[:6].tolist() == [3, 5, 3, 1, 9, 0]


@pytest.mark.parametrize("variant", [LARGEST, MMA, FMA], ids=lambda each: each.family)
def test_a_faulty_sm_spoils_only_its_own_tile(variant):
    chip = emulator.Chip(corrupt=lambda sm, sums: sums + 1 if sm == 1 else sums)
    a, b = operands(variant.dtype, (2 * variant.m, variant.n, variant.k))
    c = EmulatedGpu("sm_90a", chip=chip).multiply(Plan(variant), 0 * a, b)
    assert not c[: variant.m].any()
    assert c[variant.m :].all()
