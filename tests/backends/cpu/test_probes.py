"""The CPU's memory-bound operators."""

import numpy as np
import pytest

from fleetsearch.backends.cpu.probes import ROW_LENGTH, CpuProbe

ROWS = 600  # two threads' worth, and not a whole number of blocks


@pytest.mark.parametrize(
    ("name", "row_bytes"),
    [
        ("copy", 8 * ROW_LENGTH),
        ("add", 12 * ROW_LENGTH),
        ("row_sum", 4 * ROW_LENGTH + 4),
        ("to_fp16", 6 * ROW_LENGTH),
        ("to_bf16", 6 * ROW_LENGTH),
        ("to_int8", 5 * ROW_LENGTH),
    ],
)
def test_an_operator_is_right_only_once_it_has_run_and_until_it_is_spoilt(name, row_bytes):
    probe = CpuProbe(name, ROWS * ROW_LENGTH, threads=2)
    assert (probe.bytes_moved, probe.correct()) == (ROWS * row_bytes, False)
    assert probe.run(1) > 0
    assert probe.correct()
    probe.output.reshape(-1)[-1] = 1 + (probe.output.reshape(-1)[-1] == 1)
    assert not probe.correct()


def test_int8_rounds_to_even_and_saturates():
    probe = CpuProbe("to_int8", 1, threads=1)
    probe.inputs[0][0, :5] = 0.5, 1.5, -2.6, 300, -300
    probe.run(1)
    assert np.array_equal(probe.output[0, :5], [0, 2, -3, 127, -128])
