"""The distinct products in a log of calls: cuBLASLt's, hipBLASLt's, or PyTorch TunableOp's.

All three are column-major. A log is read a piece at a time, and each distinct call is parsed once.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE, Shape
from fleetsearch.tables.cells import parse_transposed
from fleetsearch.tables.products import Listed, ProductList

PIECE_BYTES = 4 * 2**20
REMEMBERED_CALLS = 100_000


@dataclass(frozen=True)
class LogFormat:
    """How to recognise and parse one library's log."""

    name: str
    words: tuple[bytes, ...]  # of its sign, which are quicker to look for
    sign: re.Pattern[bytes]  # found near the start of such a log
    call: re.Pattern[bytes]  # its groups say which product it is, and hold few addresses
    parse: Callable[..., Listed | None]  # raises LookupError or ValueError if the call is damaged


def log_format(start: bytes) -> LogFormat | None:
    start = start.replace(b"\r", b"\n")
    possible = (each for each in _FORMATS if any(word in start for word in each.words))
    return next((each for each in possible if each.sign.search(start)), None)


def read_log(path: Path, form: LogFormat, start: bytes, rest: BinaryIO, most: int) -> ProductList:
    listing, damaged = ProductList(), False
    products: dict[Listed, None] = {}
    met: set[bytes | tuple[bytes, ...]] = set()
    for piece in _pieces(start, rest):
        if len(met) > REMEMBERED_CALLS:
            met.clear()
        for call in dict.fromkeys(form.call.findall(piece)):
            if call in met:
                continue
            met.add(call)
            parts = call if isinstance(call, tuple) else (call,)
            try:
                product = form.parse(listing, *(part.decode(errors="replace") for part in parts))
            except (LookupError, ValueError):
                damaged = True
                continue
            if product:
                products[product] = None
        if len(products) > most:
            raise InputError(f"{path} has more than the limit of {most:,} distinct products")
    if damaged:
        listing.note("calls that are cut short or damaged were left out")
    if not products:
        why = "; ".join(listing.notes) or "it records no call"
        raise InputError(f"{path} is {form.name} with no product to time: {why}")
    listing.products = list(products)
    listing.notes.insert(0, f"read as {form.name}, which is column-major: M is its n, and N its m")
    return listing


def _pieces(start: bytes, rest: BinaryIO) -> Iterator[bytes]:
    """The log in pieces of whole lines."""
    piece = start
    while piece:
        piece += rest.readline(PIECE_BYTES)
        yield piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in piece else piece
        piece = rest.read(PIECE_BYTES)


def _product(
    listing: ProductList,
    sizes: list[str],
    types: tuple[str, str, bool],
    transposed: tuple[bool, bool],
    column_major: bool = True,
) -> Listed | None:
    """One call as a product, or None if we cannot time it. `sizes` are m, n, k and the batch."""
    m, n, k, batch = numbers = [int(each) for each in sizes]
    if not 1 <= min(numbers) <= max(numbers) <= MAX_SIDE:
        listing.note(f"products with a size below 1 or above {MAX_SIDE} were left out")
        return None
    if not (dtype := listing.tool_dtype(*types)):
        return None
    shape, layout = listing.oriented(Shape(m, n, k), *transposed, column_major)
    return Listed(shape, dtype, layout, batch)


def _traced(listing: ProductList, *descriptors: str) -> Listed | None:
    """The product of a cuBLASLt trace, which describes matrices as stored and omits defaults."""
    a, b, c, compute = (dict(re.findall(r"\b(\w+)=(\S+)", each.lower())) for each in descriptors)
    a_by_rows, b_by_rows, c_by_rows = ("row" in each.get("order", "") for each in (a, b, c))
    a_op, b_op = (parse_transposed(compute.get(name, "n")) for name in ("transa", "transb"))
    m, k = (a["cols"], a["rows"]) if a_op else (a["rows"], a["cols"])
    n = b["rows"] if b_op else b["cols"]
    in_tf32 = any(name in compute["computetype"] for name in ("tf32", "xf32", "32xf"))
    # An operand that is stored the other way from C counts as transposed once more.
    transposed = a_op != (a_by_rows != c_by_rows), b_op != (b_by_rows != c_by_rows)
    batch = c.get("batchcount") or a.get("batchcount") or c.get("batch_count", "1")
    types = a["type"].upper(), b["type"].upper(), in_tf32
    return _product(listing, [m, n, k, batch], types, transposed, not c_by_rows)


def _bench_command(listing: ProductList, arguments: str) -> Listed | None:
    options = re.findall(r"(?<!\S)--?([a-zA-Z]\w*)(?:[\s=]+(?!-)(\S+))?", arguments.lower())
    if {"yaml", "data", "help", "version"} & dict(options).keys():
        return None
    names = [name.removeprefix("size") for name, _ in options]
    if "grouped_gemm" in names or names.count("m") > 1:
        listing.note("grouped products were left out")
        return None
    return _bench_problem(listing, dict(zip(names, (value for _, value in options), strict=True)))


def _bench_yaml(listing: ProductList, fields: str, end: str) -> Listed | None:
    if not end:
        raise ValueError
    return _bench_problem(listing, dict(re.findall(r"\b(\w+): *[\"']?(\w+)", fields.lower())))


def _bench_problem(listing: ProductList, given: dict[str, str]) -> Listed | None:
    """The product of a hipblaslt-bench command line, with that tool's defaults."""
    precision = given.get("precision") or given.get("r", "f16_r")
    in_tf32 = given.get("compute_type", "").removeprefix("c_") in ("x", "xf32_r")
    a_op, b_op = (parse_transposed(given.get(name, "n")) for name in ("transa", "transb"))
    types = given.get("a_type", precision), given.get("b_type", precision), in_tf32
    sizes = [given["m"], given["n"], given["k"], given.get("batch_count", "1")]
    return _product(listing, sizes, types, (a_op, b_op))


def _tunable_op(listing: ProductList, operation: str, parameters: str) -> Listed | None:
    """The product of a TunableOp row, such as GemmTunableOp_Half_TN,tn_64_32_16_ld_16_16_64."""
    _, _, named = operation.rpartition("_")[0].partition("_")
    types = re.findall(r"Float[48]_[^_]+|[^_]+", named)  # those of A, B and C, if it is scaled
    if not (found := _PARAMETERS.match(parameters)):
        raise ValueError
    a_op, b_op, *sizes = found.groups("1")
    operands = types[0], types[1] if len(types) > 1 else types[0], False
    return _product(listing, sizes, operands, (parse_transposed(a_op), parse_transposed(b_op)))


_PARAMETERS = re.compile(r"([ntc])([ntc])_(\d+)_(\d+)_(\d+)(?:_B_(\d+))?(?:_ld_|$)", re.I)
_DESCRIPTOR = rb"desc=\[([^\]\n]*+)\]"
_FORMATS = (
    LogFormat(
        "a PyTorch TunableOp file",
        (b"TunableOp_", b"PT_VERSION"),
        re.compile(rb"(?m)^[^\w\n]{0,8}([A-Za-z]{4,30}TunableOp_|Validator\W{1,4}PT_VERSION)"),
        re.compile(rb"TunableOp(_[\w:<>]+)(?:\x1b\[[\d;]*m|[^\w\n])*+(\w*)|\b[ntc]{2}_\d+_\d+_\d"),
        _tunable_op,
    ),
    LogFormat(
        "a cuBLASLt or hipBLASLt trace",
        (b"[cublasLt]", b"[rocblaslt_matmul]"),
        re.compile(rb"\[cublasLt\]\[|\[Trace\]\[rocblaslt_matmul\]"),
        re.compile(
            rb"\[Trace\]\[(?:cublasLt[A-Z]*Matmul|rocblaslt_matmul)\] (?:A=\S+ A%s B=\S+ B%s "
            rb"C=\S+ C%s (?:D=\S+ Ddesc=\[[^\]\n]*\] )?"
            rb"computeDesc=\[(computeType=\w++(?:[^\]\n]* trans\w=\w+)?)[^\]\n]*+\])?"
            % ((_DESCRIPTOR,) * 3)
        ),
        _traced,
    ),
    LogFormat(
        "a log of hipblaslt-bench commands",
        (b"hipblaslt-bench",),
        re.compile(rb"(?m)^[^#,;\n]{0,300}hipblaslt-bench.{0,999} (-m|--sizem)[ =]"),
        re.compile(rb"(?m)^[^#\n]*?hipblaslt-bench( -(?:[^\n\\]++|\\\n)*+)"),
        _bench_command,
    ),
    LogFormat(
        "a hipBLASLt profile",
        (b"function:",),
        re.compile(rb"(?m)^[^#\w\n]{0,16}\{ ?function: ?matmul"),
        re.compile(rb"(?m)^[^#\w\n]{0,16}\{( ?function: ?matmul[^}\n]*)(\}?)"),
        _bench_yaml,
    ),
)
