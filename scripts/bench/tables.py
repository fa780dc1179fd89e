"""CPU seconds of the readers, `compare`, `studies` and `backend=function`, at two sizes.

Each runs as a command and as a Python function, on files that are made up here. A reader's command
is `measure` up to where it would start Ray: it is given an --out that cannot be written.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fleetsearch
from fleetsearch.backends.notebook_code import pack
from fleetsearch.cli.output import print_table
from fleetsearch.measuring.recording import Recording
from fleetsearch.records.device import Device
from fleetsearch.records.results import Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import StudyInfo
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.storage.studies import Storage
from fleetsearch.tables.result_files import measurement_row

Case = tuple[list[str], Callable[[], object]]  # the command's words, and the same in Python
NOWHERE = "absent/rows.csv"


def measurements(count: int, seed: int) -> list[Measurement]:
    noises = np.exp(np.random.default_rng(seed).normal(0, 0.01, count))
    shapes = (Shape(64 * (1 + i % 500), 64 * (1 + i // 500), 4096) for i in range(count))
    return [
        Measurement(shape, "cublas", "bf16", "GPU-0", noise * shape.operations / 7e14, 0.01, 5)
        for shape, noise in zip(shapes, noises.tolist(), strict=True)
    ]


def write_results(name: str, count: int, seed: int) -> None:
    device = Device("GPU-0", "Made up", "bf16", "gpu", versions={"driver": str(seed)})
    rows = [measurement_row(each, device) for each in measurements(count, seed)]
    pd.DataFrame(rows).to_csv(name, index=False)


def trace_line(call: int) -> str:
    """A model's few hundred products, on addresses that never repeat."""
    tokens, at = 1 + call % 300, f"0X{0x7F0000000000 + 512 * call:X}"
    c = f"[type=R_16BF rows=4096 cols={tokens} ld=4096]"
    return (
        f"[2026-01-05 10:00:00][cublasLt][71][Trace][cublasLtMatmul] A={at} "
        f"Adesc=[type=R_16BF rows=1024 cols=4096 ld=1024] B={at} "
        f"Bdesc=[type=R_16BF rows=1024 cols={tokens} ld=1024] C={at} Cdesc={c} D={at} Ddesc={c} "
        "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T epilogue=EPILOGUE_BIAS "
        f"biasPointer={at.lower()}] algo=[algoId=21 tile=MATMUL_TILE_64x64] workSpace={at} beta=0\n"
    )


def bench_line(call: int) -> str:
    return (
        f"hipblaslt-bench --api_method c -m 4096 -n {1 + call % 300} -k 1024 --lda 1024 --ldb 1024 "
        "--ldc 4096 --ldd 4096 --alpha 1.000000 --beta 0.000000 --transA T --transB N "
        "--batch_count 1 --a_type bf16_r --b_type bf16_r --d_type bf16_r --compute_type f32_r\n"
    )


def tunable_line(call: int) -> str:
    return f"GemmTunableOp_BFloat16_TN,tn_4096_{1 + call}_1024_ld_1024_1024_4096,Default,0.01\n"


def reading(name: str) -> Case:
    def in_python() -> None:
        with suppress(fleetsearch.InputError):
            fleetsearch.measure(shapes=name, out=NOWHERE)

    return ["measure", "--shapes", name, "--out", NOWHERE], in_python


def log(line: Callable[[int], str], count: int) -> Case:
    with open("calls.log", "w") as file:
        file.writelines(map(line, range(count)))
    return reading("calls.log")


def result_file(count: int) -> Case:
    write_results("a.csv", count, seed=0)
    return reading("a.csv")


def two_files(count: int) -> Case:
    for seed, name in enumerate(("a.csv", "b.csv")):
        write_results(name, count, seed)
    return ["compare", "a.csv", "b.csv"], partial(fleetsearch.compare, "a.csv", "b.csv")


def store(studies: int, trials: int) -> None:
    info = StudyInfo("search", "cublas", "bf16", "Made up", "gpu")
    with Storage(DEFAULT_STORAGE) as storage:
        for number in range(studies):
            Recording(storage, f"s{number}", info).add_trials(measurements(trials, number))


def two_studies(count: int) -> Case:
    store(2, count)
    return ["compare", "s0", "s1"], partial(fleetsearch.compare, "s0", "s1")


def many_studies(count: int) -> Case:
    store(count, 200)
    return ["studies"], fleetsearch.studies


def cell(count: int) -> Case:
    names: dict = {"__name__": "__main__"}
    helpers = (f"def f{i}(a): return a + {i}\n" for i in range(count))
    calls = ", ".join(f"f{i}(a)" for i in range(count))
    exec(f"{''.join(helpers)}def matmul(a, b): return [{calls}]", names)
    return [], partial(pack, names["matmul"])


CASES: dict[str, tuple[Callable[[int], Case], int]] = {
    "cublaslt-calls": (partial(log, trace_line), 100_000),
    "hipblaslt-calls": (partial(log, bench_line), 100_000),
    "tunableop-lines": (partial(log, tunable_line), 5_000),
    "result-rows": (result_file, 5_000),
    "compare-rows": (two_files, 5_000),
    "compare-trials": (two_studies, 1_000),
    "studies": (many_studies, 10),
    "packed-functions": (cell, 10),
}


def command_s(words: list[str]) -> float:
    def children_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = children_s()
    done = subprocess.run([sys.executable, "-m", "fleetsearch", *words], capture_output=True)
    if done.returncode and NOWHERE.encode() not in done.stderr:
        sys.exit(done.stderr.decode())
    return children_s() - before


def function_s(function: Callable[[], object]) -> float:
    before = time.process_time()
    function()
    return time.process_time() - before


def rows(names: list[str]) -> Iterator[list[str]]:
    for name in names:
        make, usual = CASES[name]
        for count in usual, 10 * usual:
            with tempfile.TemporaryDirectory() as folder, chdir(Path(folder)):
                words, function = make(count)
                if count == usual:
                    function()  # for its imports
                command = f"{command_s(words):.2f}" if words else "-"
                yield [name, f"{count:,}", command, f"{function_s(function):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    print_table(["case", "size", "command", "function"], rows(parser.parse_args().only))


if __name__ == "__main__":
    main()
