"""Types, layouts and batches, from our own columns and from the files that other tools write."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.tables import call_logs, shape_files
from fleetsearch.tables.products import ProductList
from fleetsearch.tables.shape_files import read_products

# A linear layer with 100 tokens, 500 inputs and 200 outputs.
FORWARD = Shape(100, 200, 500), "bf16", "nt", 1


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("products") / "listed.txt"

    def read(text, **options):
        path.write_text(text, newline="")
        listing = read_products(path, **options)
        return listing.products, " ".join(listing.notes)

    return read


def trace(a="rows=500 cols=200 ld=500", b="rows=500 cols=100 ld=500", c="", **given):
    dtype, compute = given.get("dtype", "R_16BF"), given.get("compute", "32F transa=OP_T")
    c = f"[type=R_16BF rows=200 cols=100 ld=200{c}]"
    return (
        f"[2026-01-05 10:00:00][cublasLt][71][Trace][{given.get('call', 'cublasLtMatmul')}] "
        f"A=0X7F01 Adesc=[type={dtype} {a}] B=0X7F02 Bdesc=[type={dtype} {b}] C=0X0 Cdesc={c} "
        f"D=0X7F03 Ddesc={c} computeDesc=[computeType=COMPUTE_{compute} scaleType=R_32F] "
        "algo=[algoId=21 tile=MATMUL_TILE_64x64] workSpace=0X0 beta=0 outOfPlace=1 stream=0X0\n"
    )


BENCH_HEADER = "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,a_type,b_type,d_type,us\n"
CUTLASS_HEADER = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,"
    "batch_count,op_class,cta_m,Bytes,Runtime,GB/s,GFLOPs\n"
)


def cutlass(sizes, matrices, batch=1, op_class="tensorop", kind="gemm"):
    start = f"1,CUTLASS,{kind},a_kernel,passed,success,universal"
    return f"{start},{sizes},{matrices},void:column,{batch},{op_class},128,9,0.1,2,3\n"


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,dtype,layout,batch\n100,200,500,torch.bfloat16,NT,1\n",
        "B;M;N;K;Data type;trans_a;trans_b\n1;100;200;500;BF16;False;TRUE\n",
        "Validator,PT_VERSION,2.9.0\n"
        "GemmTunableOp_BFloat16_TN,tn_200_100_500_ld_500_500_200,Default,0.01\n"
        "GemmAndBiasTunableOp_BFloat16_TN,tn_200_100_500,Gemm_Hipblaslt_7,0.01\n",
        "loss 2.5\n[2026-01-05 10:00:00][cublasLt][71][Api][cublasLtCreate] lightHandle=0X1\n"
        + trace()
        + trace(call="cublasLtTSTMatmul").replace("\n", "\r\n"),
        trace(call="rocblaslt_matmul", compute="32F transA=OP_T transB=OP_N").replace(
            "[cublasLt]", "[HIPBLASLT]"
        ),
        "hipblaslt-bench --api_method c -m 200 -n 100 -k 500 --lda 500 --transA T --transB N "
        "--batch_count 1 --a_type bf16_r --b_type bf16_r --solution_index -21 --flush\n"
        "# hipblaslt-bench -m 1 -n 1 -k 1\n"
        "./hipblaslt-bench --sizem 200 --sizen 100 --sizek=500 \\\n   -r bf16_r --transA T\n",
        "- { function: matmul, M: 200, N: 100, K: 500, transA: T, transB: N, batch_count: 1, "
        "a_type: bf16_r, b_type: bf16_r, compute_type: c_f32_r, call_count: 64 }\n",
        "".join(
            "hipBLASLt version: 100200\nwith 205.6 GB memory, max. SCLK 2100 MHz, max. MCLK 1300\n"
            f"\n[{each}]:{BENCH_HEADER}    T,N,0,1,200,100,500,1,500,bf16_r,bf16_r,f32_r,7.3\n"
            f"    --Solution index: {each}\n"
            for each in range(2)
        ),
        CUTLASS_HEADER
        + cutlass("200,100,500", "bf16:row,bf16:column,f32:column")
        + cutlass("100,200,500", "bf16:row,bf16:column,f32:row"),
    ],
)
def test_every_tool_names_the_same_linear_layer(read, text):
    assert read(text)[0] == read(text.replace("\r", "").replace("\n", "\r"))[0] == [FORWARD]


def test_deepbench_is_column_major_and_a_bare_table_is_not(read):
    table = "    m   n   k  a_t  b_t  time (usec)\n  200 100 500    1    0   12\n"
    banner = "  Running training benchmark\n       Times\n-----------\n"
    skipped = "  35  8  64  0  1  Not Supported\n Total kernels: 75\n"
    products, notes = read(banner + table + banner + table + skipped)
    assert products == [((100, 200, 500), None, "nt", None), ((8, 35, 64), None, "tn", None)]
    assert "DeepBench" in notes
    typed = "m n k a_t b_t precision time (usec)\n200 100 500 1 0 half 12\n"
    assert read(typed)[0] == [((100, 200, 500), "fp16", "nt", None)]
    products, notes = read(table)
    assert products == [((200, 100, 500), None, "tn", None)]
    assert "row-major" in notes


@pytest.mark.parametrize(
    ("a_transposed", "b_transposed", "column_major"), [*itertools.product([False, True], repeat=3)]
)
def test_our_product_of_the_same_bytes_is_the_same_matrix(a_transposed, b_transposed, column_major):
    (m, n, k), order = (2, 3, 5), "F" if column_major else "C"
    first, second = np.arange(1.0, 1 + m * k), np.arange(n * k) ** 2.0

    def operand(memory, rows, columns, transposed, order="C"):
        if transposed:
            return memory.reshape(columns, rows, order=order).T
        return memory.reshape(rows, columns, order=order)

    theirs = operand(first, m, k, a_transposed, order) @ operand(second, k, n, b_transposed, order)
    listing = ProductList()
    shape, layout = listing.oriented(Shape(m, n, k), a_transposed, b_transposed, column_major)
    a, b = (first, second) if shape.m == m else (second, first)
    ours = operand(a, shape.m, k, layout[0] == "t") @ operand(b, k, shape.n, layout[1] == "t")
    both = a_transposed and b_transposed
    assert (ours.T if both else ours).ravel().tolist() == theirs.ravel(order).tolist()
    assert bool(listing.notes) == both


def test_batches_types_and_orders_in_a_trace(read):
    rows = " order=ORDER_ROW"
    products, notes = read(
        trace(c=" batchCount=12")
        + trace(dtype="R_32F", compute="32F_FAST_TF32 transa=OP_T")
        + trace("rows=200 cols=500", "rows=100 cols=500", dtype="R_32F", compute="32F transb=OP_T")
        + trace(f"rows=200 cols=500{rows}", f"rows=500 cols=100{rows}", rows, compute="32F")
        + trace(dtype="R_8F_E5M2")
        + trace(dtype="R_4F_E2M1")
        + trace()[:150]
    )
    shape = FORWARD[0]
    assert products == [
        (shape, "bf16", "nt", 12),
        (shape, "tf32", "nt", 1),
        (shape, "fp32", "tn", 1),
        ((200, 100, 500), "bf16", "nn", 1),
        (shape, "fp8", "nt", 1),
    ]
    for words in "column-major", "timed as --dtype fp8", "R_4F_E2M1 were left out", "cut short":
        assert words in notes


def test_each_kind_of_tunable_op(read):
    products, notes = read(
        "GemmStridedBatchedTunableOp_Half_NN,nn_64_32_16_B_8_ld_64_16_64,Default,0.1\n"
        "a note,nn_1_2_3_ld_1_3_1,Default,0.1\n"
        "\x1b[1mGemmTunableOp_tf32_NT\x1b[0m,,nt_64_32_16_ld_64_32_64\n"
        "GemmTunableOp_float_TT,tt_64_32_16_ld_16_32_64,Default,0.1\n"
        "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,"
        "tn_64_32_16_ld_16_16_64_rw_0_bias_None,Default,0.1\n"
        "GemmTunableOp_c10::complex<float>_NN,nn_64_32_16_ld_64_16_64,Default,0.1\n"
    )
    assert products == [
        ((32, 64, 16), "fp16", "nn", 8),
        ((32, 64, 16), "tf32", "tn", 1),
        ((64, 32, 16), "fp32", "nn", 1),
        ((32, 64, 16), "fp8", "nt", 1),
    ]
    assert "damaged were left out" in notes
    assert "layout tt is timed as nn" in notes
    assert "complex<float> were left out" in notes


def test_cutlass_types_and_other_operations(read):
    products, notes = read(
        CUTLASS_HEADER
        + cutlass("8,16,32", "f32:column,f32:column,f32:column", op_class="simt")
        + cutlass("8,16,32", "f32:column,f32:row,f32:column", batch=3)
        + cutlass("8,16,32", "fe4m3:row,bf16:column,f32:column")
        + cutlass("8,16,32", "s8:row,s8:column,s8:column", kind="spgemm")
    )
    assert products == [((16, 8, 32), "fp32", "nn", 1), ((16, 8, 32), "tf32", "tn", 3)]
    assert "fe4m3 by bf16 were left out" in notes
    assert "spgemm were left out" in notes


def test_a_long_log_gives_its_distinct_products_wherever_its_pieces_end(read, monkeypatch):
    for module in call_logs, shape_files:
        monkeypatch.setattr(module, "PIECE_BYTES", 1000)
    monkeypatch.setattr(call_logs, "REMEMBERED_CALLS", 3)
    log = "".join(trace(b=f"rows=500 cols={1 + call % 7}") for call in range(2000))
    products, notes = read(log)
    assert [product.shape.m for product in products] == [1, 2, 3, 4, 5, 6, 7]
    assert "cut short" not in notes
    with pytest.raises(InputError, match="limit of 6 distinct products"):
        read(log, most=6)


def test_a_log_with_nothing_to_time_says_why(read):
    with pytest.raises(InputError, match=r"no product to time: .*R_4F_E2M1"):
        read(trace(dtype="R_4F_E2M1"))
    with pytest.raises(InputError, match="grouped products were left out"):
        read("hipblaslt-bench -m 8 -m 16 -n 8 -k 8 --grouped_gemm\n")


def test_columns_go_row_by_row_and_what_is_not_read_is_said(read):
    products, notes = read(
        "Products,B,M,N,K,dtype,layout\n,4,1,2,3,int8,nt\n,,1,2,3,,nn\n,,1,2,3,,nn\n"
        ",,,,\nFilters,,,,\n,G,W,H,C,R\n,1,30,30,3,5\n"
    )
    assert products == [((1, 2, 3), "int8", "nt", 4), *[((1, 2, 3), None, "nn", None)] * 2]
    assert "the table at line 7 was not read" in notes
    products, notes = read("m,n,k,batch_size\n8,2,3,4\n")
    assert products == [((8, 2, 3), None, None, None)]
    assert "batch_size is not read" in notes
    frame = pd.DataFrame({"k": [3], "n": [2], "m": [1], "batch": [4.0]})
    assert read_products(frame).products == [((1, 2, 3), None, None, 4)]


SAMPLES = (
    trace(),
    "GemmStridedBatchedTunableOp_Half_NN,nn_64_32_16_B_8_ld_64_16_64,Default,0.1\n",
    "hipblaslt-bench -m 200 -n 100 -k 500 --transA T --a_type bf16_r --b_type bf16_r\n",
    "- { function: matmul, M: 200, N: 100, K: 500, transA: T }\n",
    CUTLASS_HEADER + cutlass("8,16,32", "f32:column,f32:row,f32:column"),
    f"[0]:{BENCH_HEADER}T,N,0,1,200,100,500,1,500,bf16_r,bf16_r,f32_r,7.3\n",
)


@given(st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 9), st.text("0_ ,=[]x\n"))
def test_a_damaged_file_gives_products_or_bad_input(read, sample, at, lost, put):
    try:
        products, _ = read(sample[: at % len(sample)] + put + sample[at % len(sample) + lost :])
    except InputError:
        return
    assert min(min(product.shape) for product in products) >= 1
