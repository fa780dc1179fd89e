"""Writes the PTX files beside this one: small GEMMs as Triton compiles them. It needs no GPU.

    pip install triton && python tests/kernels/triton/generate.py

They come from a compiler that knows the hardware and not our emulator, so if they give the right
products on it, its fragment layouts, swizzle and matrix descriptors are the hardware's.
"""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

TYPES = {  # operand, accumulator and output, and the K that makes 128 bytes
    "bf16": ("bf16", tl.float32, "bf16", 64),
    "fp16": ("fp16", tl.float32, "fp16", 64),
    "fp8": ("fp8e4nv", tl.float32, "bf16", 128),
    "int8": ("i8", tl.int32, "i32", 128),
    "tf32": ("fp32", tl.float32, "fp32", 32),
    "fp64": ("fp64", tl.float64, "fp64", 16),
}


@triton.jit
def with_pointers(a, b, c, K: tl.constexpr, SUMS: tl.constexpr):
    m, n, k = tl.arange(0, 32), tl.arange(0, 16), tl.arange(0, K)
    left, right = tl.load(a + m[:, None] * K + k), tl.load(b + n[:, None] * K + k)
    tl.store(c + m[:, None] * 16 + n, tl.dot(left, right.T, out_dtype=SUMS))


@triton.jit
def with_tma(a, b, c, SUMS: tl.constexpr):
    product = tl.dot(a.load([0, 0]), b.load([0, 0]).T, out_dtype=SUMS)
    c.store([0, 0], product.to(c.dtype))


@triton.jit
def transposed_with_pointers(a, b, c):
    m, n, k = tl.arange(0, 32), tl.arange(0, 16), tl.arange(0, 64)
    left, right = tl.load(a + k[:, None] * 32 + m), tl.load(b + k[:, None] * 16 + n)
    tl.store(c + m[:, None] * 16 + n, tl.dot(left.T, right))


@triton.jit
def transposed_with_tma(a, b, c, N: tl.constexpr):
    """B is the second matrix of a batch, and C is stored transposed, as by a swapped tile."""
    product = tl.dot(a.load([0, 0]).T, b.load([1, 0, 0]).reshape(64, N))
    c.store([0, 0], product.to(c.dtype).T)


def write(name, source, capability, warps):
    target = GPUTarget("cuda", capability, 32)
    text = triton.compile(source, target=target, options={"num_warps": warps}).asm["ptx"]
    text = re.sub(r"//.*|^\s*\.(loc|file)\b.*|^\$L__(tmp|func).*", "", text, flags=re.MULTILINE)
    lines = [" ".join(line.split()) for line in text.split(".section")[0].splitlines()]
    heading = f"// Written by generate.py with Triton {triton.__version__}."
    Path(__file__).with_name(f"{name}.ptx").write_text(
        "\n".join([heading, *filter(None, lines), ""])
    )


def main():
    for dtype, (operand, sums, output, k) in TYPES.items():
        signature = {"a": f"*{operand}", "b": f"*{operand}", "c": f"*{output}"}
        aligned = {(i,): [["tt.divisibility", 16]] for i in range(3)}
        signature |= {"K": "constexpr", "SUMS": "constexpr"}
        source = triton.compiler.ASTSource(
            with_pointers, signature, {"K": k, "SUMS": sums}, aligned
        )
        capability = 89 if dtype == "fp8" else 80
        write(f"mma_{dtype}_sm{capability}", source, capability, warps=1)
        if dtype != "fp64":
            n = 32 if output.endswith("32") else 64
            signature = {
                "a": f"tensordesc<{operand}[64, {k}]>",
                "b": f"tensordesc<{operand}[{n}, {k}]>",
                "c": f"tensordesc<{output}[64, {n}]>",
                "SUMS": "constexpr",
            }
            source = triton.compiler.ASTSource(with_tma, signature, {"SUMS": sums})
            write(f"wgmma_{dtype}_sm90", source, 90, warps=4)
    source = triton.compiler.ASTSource(
        transposed_with_pointers, dict.fromkeys("abc", "*bf16"), {}, aligned
    )
    write("transposed_mma_16", source, 80, warps=1)
    for n in 16, 32, 128:  # one of each swizzle, the widest in two boxes
        sides = {"a": "64, 64", "b": f"1, 64, {n}", "c": f"{n}, 64"}
        signature = {name: f"tensordesc<bf16[{each}]>" for name, each in sides.items()}
        source = triton.compiler.ASTSource(
            transposed_with_tma, signature | {"N": "constexpr"}, {"N": n}
        )
        write(f"transposed_wgmma_{n}", source, 90, warps=4)


if __name__ == "__main__":
    main()
