"""Nothing is lost, and no traceback is shown, when streams fail or there is no usable HOME."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from tests.modelled import BACKEND

MEASURE = f"measure --backend {BACKEND} --m 128:1280:128 --n 256 --k 256 --out rates.csv"
BUILD_A_KERNEL = """
from fleetsearch_kernels.gemm.variants import Fma
from fleetsearch_kernels.runtime.build import build
build(Fma("fp32", 128, 128, 8, 8).kernel, "sm_80")
"""
AS_UNKNOWN_USER = ["unshare", "--map-user=1000770000"]  # such a uid as OpenShift gives out


def shell(arguments, **variables):
    """Run the command line as a process, under a shell that may redirect its streams."""
    command = f"set -o pipefail; {shlex.quote(sys.executable)} -m tests.inprocess {arguments}"
    environment = os.environ | variables
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(
    ("redirection", "status", "message"),
    [
        ("2>&1 | true", 0, ""),
        ("2>/dev/full", 0, ""),
        (">&- 2>&-", 0, ""),
        (">/dev/full", 1, "No space left on device"),
    ],
)
def test_the_rows_are_written_whatever_becomes_of_the_streams(model, redirection, status, message):
    model()
    done = shell(f"{MEASURE} {redirection}")
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert message in done.stderr
    assert pd.read_csv("rates.csv").tflops.notna().sum() == 10


def test_a_name_that_the_terminal_cannot_show_is_escaped_there_and_kept_in_files(model):
    model(models=["昇腾"])
    done = shell(MEASURE, PYTHONIOENCODING="ascii")
    assert (done.returncode, "\\u6607" in done.stdout) == (0, True), done.stderr
    assert set(pd.read_csv("rates.csv").model) == {"昇腾"}


@pytest.mark.ray
@pytest.mark.exhaustive
@pytest.mark.parametrize("home", [{}, {"HOME": "/proc"}], ids=["no HOME", "read-only HOME"])
def test_a_user_with_no_name_and_no_usable_home_can_measure_and_build_kernels(home):
    if subprocess.run([*AS_UNKNOWN_USER, "true"]).returncode:
        pytest.skip("needs user namespaces")
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    with tempfile.TemporaryDirectory() as folder:  # a short path, for Ray's sockets
        environment |= home | {"TMPDIR": folder}
        search = "-m fleetsearch search --local --backend cpu --m 64 --n 64 --k 64"
        for arguments in search.split(), ["-c", BUILD_A_KERNEL]:
            command = [*AS_UNKNOWN_USER, sys.executable, *arguments]
            done = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True
            )
            assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
        assert list(Path(folder).glob("fleetsearch-kernels-*/**/*.cubin"))
