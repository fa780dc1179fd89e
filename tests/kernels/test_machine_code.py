"""What ptxas makes of each variant: the intended instructions, and nothing that would slow them."""

import heapq
import re

from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import Fma, Mma, reduce_kernel
from fleetsearch_kernels.runtime import toolchain
from fleetsearch_kernels.runtime.build import arch_of, build
from tests.kernels.cases import EACH_KIND, HOPPER, LARGEST

# From the CUDA programming guide's table of compute capabilities: KiB for an SM, and for a block.
SHARED_KIB = {
    (7, 5): (64, 64),
    (8, 0): (164, 163),
    (8, 6): (100, 99),
    (8, 9): (100, 99),
    (9, 0): (228, 227),
    (10, 0): (228, 227),
    (12, 0): (100, 99),
}
WGMMA = {
    "bf16": r"HGMMA\.64x{n}x16\.F32\.BF16 ",
    "fp16": r"HGMMA\.64x{n}x16\.F32 ",
    "tf32": r"HGMMA\.64x{n}x8\.F32\.TF32 ",
    "fp8": r"QGMMA\.64x{n}x32\.F32\.E4M3\.E4M3 ",
    "int8": r"IGMMA\.64x{n}x32\.S8\.S8 ",
}
MMA = {
    "bf16": r"HMMA\.16816\.F32\.BF16 ",
    "fp16": r"HMMA\.16816\.F32 ",
    "tf32": r"HMMA\.1688\.F32\.TF32 ",
    "fp8": r"QMMA\.16832\.F32\.E4M3\.E4M3 |HMMA\.16816\.F32 ",  # sm_90 and sm_100 widen to fp16
    "int8": r"IMMA\.16832\.S8\.S8 ",
    "fp64": r"DMMA",
}


def disassemble(kernel, capability):
    made = build(kernel, arch_of(capability))
    log, sass = made.log.read_text(), toolchain.run("nvdisasm", "-c", made.cubin)
    assert " 0 bytes stack frame, 0 bytes spill stores" in log, kernel.name
    assert not re.search(r"C75\d\d|warning|Performance Loss", log), kernel.name
    assert not re.search(r" (LDL|STL|ATOMG?|REDG?)\b", sass), kernel.name
    return sass


def main_loop(sass, multiply):
    """The instructions of the shortest loop that multiplies."""
    loops = [
        sass[label.end() : branch]
        for label in re.finditer(r"^(\.L_x_\d+):", sass, re.MULTILINE)
        if (branch := sass.rfind(f"`({label[1]})")) > label.end()
    ]
    loop = min((each for each in loops if re.search(multiply, each)), key=len)
    return re.findall(r"\*/ +(.*) ?;", loop)


def inspect(variant, capability):
    kernel, (sm_kib, block_kib) = variant.kernel, SHARED_KIB[capability]
    assert kernel.shared_bytes <= 1024 * block_kib
    assert kernel.blocks_per_sm * (kernel.shared_bytes + 1024) <= 1024 * sm_kib, kernel.name
    sass = disassemble(kernel, capability)
    if isinstance(variant, Fma):
        multiply = "DFMA" if variant.dtype == "fp64" else "FFMA"
        loop = main_loop(sass, multiply)
        count = sum(multiply in line for line in loop)
        assert count == variant.k * variant.thread_m * variant.thread_n
        if variant.thread_m * variant.thread_n == 128:
            assert count / len(loop) > 0.89, "other instructions take the FMAs' turns"
        assert "MMA" not in sass.replace("HFMA2.MMA", "")
    elif isinstance(variant, Mma):
        loop = main_loop(sass, MMA[variant.dtype])
        count = sum(bool(re.search(MMA[variant.dtype], line)) for line in loop)
        per_step = variant.m * variant.n * variant.row_bytes // (128 * kernel.threads)
        assert count >= per_step * sum("BAR.SYNC" in line for line in loop) > 0
        assert any("LDGSTS" in line for line in loop)
        assert any("LDSM" in line for line in loop) == (variant.dtype != "fp64")
        if (variant.n, variant.dtype) == (256, "bf16"):
            assert count / len(loop) > 0.4, "other instructions crowd the tensor cores"
    else:
        multiply = WGMMA[variant.dtype].format(n=variant.free // variant.parts)
        wgmmas = [line for line in main_loop(sass, multiply) if re.search(multiply, line)]
        waits = [False, False, False, True] * variant.parts
        assert ["gsb0" in line for line in wgmmas] == waits, "serialised"
        for panel, bit in zip(variant.roles, ("tnspA", "tnspB"), strict=True):
            assert all((bit in line) == panel.transposed for line in wgmmas)
        assert "UTMALDG" in sass
        assert ("MULTICAST" in sass) == (kernel.cluster > 1)
        assert ("STSM" in sass, "UTMASTG" in sass) == (variant.staged, variant.tma_boxes > 0)
        assert ("USETMAXREG" in sass) == (variant.fixed > 64)


@EACH_KIND
def test_each_kind(capability, variant):
    inspect(variant, capability)
    disassemble(reduce_kernel(variant), capability)


def test_the_assembler_has_an_instruction_for_every_offered_tile(tmp_path):
    lines = [".version 8.0", ".target sm_90a", ".address_size 64"]
    for dtype, (k, types, options) in {
        "bf16": (16, "f32.bf16.bf16", ", 1, 1, 1, 1"),
        "fp8": (32, "f32.e4m3.e4m3", ", 1, 1"),
        "int8": (32, "s32.s8.s8", ""),
        "tf32": (8, "f32.tf32.tf32", ", 1, 1"),
    }.items():
        for n in {x.free // x.parts for x in catalog.every_variant("wgmma", dtype, HOPPER)}:
            sums = ", ".join(f"r{i}" for i in range(n // 2))
            lines += [
                f".entry {dtype}_{n}() {{ .reg .b32 r<128>; .reg .b64 d;",
                f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}",
                f"{{{sums}}}, d, d, 0{options}; }}",
            ]
    (tmp_path / "all.ptx").write_text("\n".join(lines))
    toolchain.run("ptxas", "-arch=sm_90a", tmp_path / "all.ptx", "-o", tmp_path / "all.cubin")
    assert b"int8_24" in (tmp_path / "all.cubin").read_bytes()


def test_a_step_of_the_largest_tile_stays_short():
    """With 53 instructions on this path, H200s kept their tensor cores busy in 98% of cycles."""
    listing = re.findall(r"^(\.L_x_\d+):|\*/ +(.*);", disassemble(LARGEST.kernel, HOPPER), re.M)
    labels = {label: at for at, (label, _) in enumerate(listing) if label}
    start = next(at for at, (_, text) in enumerate(listing) if "HGMMA" in text)
    paths, seen = [(1, start + 1)], set()
    while (shortest := heapq.heappop(paths))[1] != start:
        length, at = shortest
        if at not in seen:
            seen.add(at)
            text = listing[at][1]
            following = [labels[label] for label in re.findall(r"BRA.*\((\S+)\)", text)]
            if not text.startswith(("BRA `", "EXIT")):
                following.append(at + 1)
            for each in following:
                heapq.heappush(paths, (length + 1 if text else length, each))
    assert shortest[0] <= 58
