"""`backend=` as a class or a function that no worker could import."""

import json
import pickle
import subprocess
import sys
import threading
from functools import partial

import pytest

import fleetsearch
from fleetsearch.backends.notebook_code import name_of, pack, source_digest
from fleetsearch.measuring.bench import Bench
from fleetsearch.records.errors import InputError
from tests.modelled import Modelled

torch = pytest.importorskip("torch")
WARM_UP = Bench.warm_up
SIZES = {"m": "24,32", "n": 40, "k": 64, "repeats": 1}


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    """No warm-up, and a cache that one set of operands overflows."""
    monkeypatch.setattr("fleetsearch.measuring.bench.Bench.warm_up", lambda *_: None)
    monkeypatch.setattr("fleetsearch.backends.torch.backend.MOST_SETS", 2)


def test_a_local_class_is_searched_and_continued_under_its_name(model):
    model()
    slowdown = 4

    class Slower(Modelled):
        def load(self, operations, shape):
            return slowdown * super().load(operations, shape)

    for trials in 1, 2:
        sizes = {"m": "128,256", "n": 128, "k": 64, "trials": trials}
        (study,) = fleetsearch.search(**sizes, backend=Slower, study="mine")
    assert (study.info.backend.partition(":")[2], len(study.trials)) == ("Slower", 2)
    assert study.headline.burst.tflops == pytest.approx(12.5)


@pytest.mark.parametrize(
    ("layout", "strides"), [("nt", [64, 1, 1, 64]), ("nn", [64, 1, 40, 1]), ("tn", [1, 24, 40, 1])]
)
def test_a_function_gets_m_by_k_and_k_by_n_in_every_layout(folder, layout, strides):
    def strict(a, b):
        assert (a.shape, b.shape, [*a.stride(), *b.stride()]) == ((24, 64), (64, 40), strides)
        return a @ b

    options = {"backend": strict, "layout": layout, "dtype": torch.float64}
    (row,) = fleetsearch.measure(**SIZES | {"m": 24}, **options).itertuples()
    assert (row.checked, row.kernel[:6], row.dtype, row.device_kind) == (
        True,
        "strict",
        "fp64",
        "cpu",
    )


def test_functions_take_turns_and_are_checked(folder):
    def ragged(a, b):
        c = a @ b
        c[len(c) // 16 * 16 :] = 0  # it forgets the last, partial tile
        return c

    rivals = [ragged, lambda a, b: (a @ b).T, lambda a, b: a @ b, "torch"]
    rows = fleetsearch.measure(**SIZES, backend=rivals)
    names = [name.rpartition(":")[2] for name in rows.backend[:4]]
    assert names == ["ragged", "lambda", "lambda_2", "torch"]
    assert list(rows.seconds.notna()) == [False, False, True, True, True, False, True, True]
    assert "wrong answer" in rows.reason[0]
    assert "returned [40, 24], not a tensor of [24, 40]" in rows.reason[1]


def test_a_function_for_some_sizes_only_keeps_its_card_and_those_rows(folder, monkeypatch):
    monkeypatch.setattr("fleetsearch.measuring.bench.Bench.warm_up", WARM_UP)

    def one_step(a, b):
        return a[:, :64] @ b[:64]

    rows = fleetsearch.measure(m=24, n=40, k="32,64,96", backend=one_step, repeats=1)
    assert list(rows.seconds.notna()) == [True, True, False]


def test_an_edited_function_does_not_continue_its_study(folder, monkeypatch):
    monkeypatch.setattr("fleetsearch.backends.torch.backend.TorchBackend.rest", lambda *_: None)
    options = {"m": "24,32,40", "n": 40, "k": 64, "study": "mine", "confirm": False}
    fleetsearch.search(**options, trials=1, backend=lambda a, b: a @ b)
    with pytest.raises(InputError, match="has function"):
        fleetsearch.search(**options, trials=2, backend=lambda a, b: torch.mm(a, b))


def test_what_cannot_be_a_backend_is_refused_with_the_cause(folder):
    lock = threading.Lock()
    for options, message in [
        ({"backend": lambda a, b: lock}, "cannot send .*lambda to the workers"),
        ({"backend": dict}, "not a subclass of fleetsearch.Backend"),
        ({"backend": 5}, "unknown --backend"),
        ({"backend": torch.mm, "slots": 2}, "--slots is not for a function"),
    ]:
        with pytest.raises(InputError, match=message):
            fleetsearch.measure(**SIZES, **options)


def test_the_name_stays_and_the_digest_follows_the_code():
    def defined(block=64, helper="x", other=0):
        cell = {"__name__": "__main__", "BLOCK": block, "UNUSED": other}
        exec(f"def helper(x): return {helper}\ndef mm(a, b): return helper(a) * BLOCK", cell)
        return cell["mm"]

    assert name_of(defined()) == name_of(partial(defined(128))) == "__main__:mm"
    assert source_digest(defined()) == source_digest(defined(other=1))
    edits = defined(), defined(128), defined(helper="-x"), partial(defined(), b=2)
    assert len(set(map(source_digest, edits))) == 4


def test_a_triton_kernel_is_rebuilt_from_its_source(folder):
    pytest.importorskip("triton")
    cell = (
        "import triton, triton.language as tl\n@triton.jit\ndef twice(x): return 2 * x\n"
        "@triton.jit(do_not_specialize=['n'])\ndef kernel(p, n): tl.store(p, twice(n))\n"
        "def mm(a, b): return kernel\n"
    )
    (folder / "cell.py").write_text(cell)
    exec(compile(cell, str(folder / "cell.py"), "exec"), names := {"__name__": "__main__"})
    packed = pack(names["mm"])
    (folder / "cell.py").unlink()
    program = (
        "import sys; from fleetsearch.backends.notebook_code import unpack;"
        "kernel = unpack(sys.stdin.buffer.read())(0, 0);"
        "print(kernel.cache_key, kernel.do_not_specialize)"
    )
    done = subprocess.run([sys.executable, "-c", program], input=packed, stdout=subprocess.PIPE)
    assert done.stdout.decode().strip() == f"{names['kernel'].cache_key} ['n']"


CELLS = [
    "import inspect, json, os, torch, fleetsearch\nBLOCK, DRIVER = 16, os.getpid()",
    """
class Kernel:
    def __init__(self, function):
        self.function = function

    def __getitem__(self, grid):
        assert "def tile" in inspect.getsource(self.function) and os.getpid() != DRIVER
        return lambda *values: [self.function(block, *values) for block in range(grid)]

@Kernel
def tile(block, a, b, c):
    rows = slice(block * BLOCK, (block + 1) * BLOCK)
    c[rows] = a[rows] @ b
""",
    """
def matmul(a, b):
    c = a.new_empty(len(a), b.shape[1])
    tile[len(a) // BLOCK](a, b, c)
    return c

from fleetsearch.backends.cpu.backend import CpuBackend

class Mine(CpuBackend):
    pass
""",
    """
rows = fleetsearch.measure(m="256,264", n=512, k=512, backend=[matmul, Mine], repeats=1)
print(json.dumps(list(zip(rows.backend, rows.checked.fillna(False), rows.reason))))
""",
]


@pytest.mark.ray
@pytest.mark.exhaustive
def test_cells_of_ipython_reach_real_workers(folder):
    pytest.importorskip("IPython")
    program = (
        "import pickle, sys; from IPython import InteractiveShell\n"
        "for cell in pickle.load(sys.stdin.buffer):\n"
        "    InteractiveShell.instance(ipython_dir='.').run_cell(cell).raise_error()"
    )
    line = [sys.executable, "-c", program]
    done = subprocess.run(line, input=pickle.dumps(CELLS), stdout=subprocess.PIPE)
    assert done.returncode == 0, done.stdout.decode()
    rows = json.loads(done.stdout.splitlines()[-1])
    assert [row[:2] for row in rows] == [
        ["__main__:matmul", True],
        ["__main__:Mine", True],
        ["__main__:matmul", False],
        ["__main__:Mine", True],
    ]
    assert "wrong answer" in rows[2][2]
