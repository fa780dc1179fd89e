"""`measure` and `advise` with the CUDA backends, on a stand-in GPU."""

import json

import pytest

from tests.standin import Card, Machine, environment
from tests.standin.child import needs_compiler

pytestmark = [needs_compiler, pytest.mark.exhaustive]


@pytest.fixture(autouse=True)
def gpu(folder, monkeypatch):
    """So little memory keeps the warm-up shape small, and so low a rate its products few."""
    card = Card.numbered(0, l2_bytes=1024, tflops=0.0005, memory_bytes=36 * 2**20 + 2**16)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in environment(folder, Machine([card])).items():
        monkeypatch.setenv(name, value)


def test_numba_beside_cublas(cli):
    sizes = "--m", 32, "--n", 48, "--k", 64
    done = cli("measure", *sizes, "--backend", "cublas,numba", "--repeats", 2, "--json")
    document = json.loads(done.stdout)
    theirs, ours = document["measurements"]
    assert (theirs["backend"], ours["backend"], ours["checked"]) == ("cublas", "numba", True)
    assert theirs["ratio"] == pytest.approx(theirs["tflops"] / ours["tflops"])
    assert document["notes"] == document["faults"] == []


def test_advice_uses_cublas_and_pads_a_vocabulary_for_fp8(cli):
    sizes = "--hidden", 32, "--vocab", 157, "--tokens", 16
    (advice,) = json.loads(cli("advise", *sizes, "--dtype", "fp8", "--json").stdout)["advice"]
    assert (advice["backend"], advice["recommended"]) == ("cublas", {"vocab": 160})
    assert all(each["seconds"] and each["layout"] == "nt" for each in advice["products"])
