"""The build cache and the command that writes cubins."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.runtime import build, toolchain
from fleetsearch_kernels.runtime.build import Kernel
from fleetsearch_kernels.runtime.toolchain import BuildError

ROOT = Path(__file__).parents[2]
STORE = "st.global.u32 [$0], 1;"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("FLEETSEARCH_CUBINS", raising=False)
    return Kernel("toy", "tests.kernels.toy:make", (STORE, str(tmp_path / "record")), "l", 32)


def command(*arguments):
    words = [sys.executable, "-m", "fleetsearch_kernels", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def test_of_eight_processes_one_compiles_and_none_loads_numba(toy):
    code = f"""
import sys
from fleetsearch_kernels.runtime.build import Kernel, build
from fleetsearch_kernels.gemm import catalog
assert build({toy!r}, "sm_80").cubin.read_bytes().startswith(b"\\x7fELF")
assert "numba" not in sys.modules
"""
    workers = [subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) for _ in range(8)]
    assert [worker.wait() for worker in workers] == [0] * 8
    assert Path(toy.parameters[1]).read_text() == "compiled\n"


def test_the_key_follows_all_that_a_kernel_is_made_from(toy, tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    sources = {"__init__": "", "body": "from mine import (\n    part,\n)", "part": "", "other": ""}
    for name, text in sources.items():
        (tmp_path / "mine" / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    kernel = replace(toy, factory="mine.body:make")

    def cubin(kernel=kernel, arch="sm_80"):
        build.source_digest.cache_clear()
        return build.locate(kernel, arch).cubin

    seen = [cubin(), cubin(arch="sm_86"), cubin(replace(kernel, parameters=(1,)))]
    (tmp_path / "mine" / "other.py").write_text("changed = True")
    assert cubin() == seen[0]
    (tmp_path / "mine" / "part.py").write_text("changed = True")
    seen.append(cubin())
    monkeypatch.setattr(toolchain, "versions", lambda: {"numba-cuda": "99"})
    assert len({*seen, cubin()}) == 5


def test_failures_say_what_to_do_and_leave_no_cubin(toy, tmp_path, monkeypatch):
    broken = replace(toy, parameters=("no.such.instruction $0;", toy.parameters[1]))
    with pytest.raises(BuildError, match=r"(?s)cannot compile toy for sm_80.*ptxas"):
        build.build(broken, "sm_80")
    assert not list(tmp_path.rglob("*.cubin"))
    monkeypatch.setenv("FLEETSEARCH_CACHE", toy.parameters[1])  # a file, so no folder can be there
    with pytest.raises(BuildError, match="set FLEETSEARCH_CACHE"):
        build.build(toy, "sm_80")
    monkeypatch.setattr(toolchain, "versions", lambda: {"cuda-bindings": "12.9.0"})
    with pytest.raises(BuildError, match=r"fleetsearch\[cu12\]"):
        build.build(toy, "sm_80")


@pytest.mark.exhaustive
def test_carried_cubins_need_no_compiler(tmp_path, monkeypatch):
    done = command("--arch", "sm_75", "--out", tmp_path / "cubins", "--dtype", "fp32")
    assert done.returncode == 0, done.stderr
    names = {path.name.split("-")[0] for path in (tmp_path / "cubins").glob("*.cubin")}
    kernels = catalog.kernels((7, 5), ["fp32"])
    assert all(name.endswith("_marked") for name in names if "fp64" in name)  # the audit's
    assert names > {"fill", "delay", *(kernel.name for kernel in kernels)}

    monkeypatch.setenv("FLEETSEARCH_CUBINS", str(tmp_path / "cubins"))
    monkeypatch.setenv("FLEETSEARCH_CACHE", os.devnull)
    monkeypatch.setattr(toolchain, "versions", dict)
    assert {each.cubin.parent for each in build.build_all(kernels, "sm_75")} == {
        tmp_path / "cubins"
    }


def test_a_bad_architecture_is_one_line(tmp_path):
    done = command("--arch", "hopper", "--out", tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
