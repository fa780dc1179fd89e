import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.backends.registry import BUILT_IN
from fleetsearch.fleet import options
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import axis_text, parse_axis
from fleetsearch.samplers.space import Space
from fleetsearch_kernels.dtypes import DTYPES

sizes = st.integers(1, 200)
axes = st.one_of(
    st.lists(sizes, min_size=1, max_size=6),
    st.builds(lambda a, n, step: range(a, a + n * step, step), sizes, st.integers(1, 7), sizes),
)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("16:64:16", [16, 32, 48, 64]),
        ("16:70:16", [16, 32, 48, 64]),
        ("0:48:16", [16, 32, 48]),
        (range(0, 49, 16), [16, 32, 48]),
        ("7", [7]),
        (7, [7]),
        (" 30, 10,10 ,21", [10, 21, 30]),
        (np.array([4, 2]), [2, 4]),
    ],
)
def test_sizes_are_read(text, wanted):
    assert list(parse_axis("m", text)) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "",
        "64:16:16",
        "0:8:16",
        "0:8:0",
        "8:16:0",
        "8:16",
        "a",
        "1.5",
        1.5,
        "8,,16",
        "4,096",
        "-8",
        "9" * 12,
        [],
    ],
)
def test_senseless_sizes_are_refused(text):
    with pytest.raises(InputError, match="--k"):
        parse_axis("k", text)


@given(axes)
def test_an_axis_survives_being_stored(values):
    assert list(parse_axis("m", axis_text(parse_axis("m", values)))) == sorted(set(values))


@given(st.text("0123456789:,- .e", max_size=12))
def test_any_text_gives_positive_sizes_or_a_clear_error(text):
    try:
        axis = parse_axis("m", text)
    except InputError:
        return
    assert 1 <= axis[0] <= axis[-1]


@given(axes, axes, axes, st.sampled_from([1, 2, 16]), st.integers(1_000, 400_000))
def test_the_walk_is_every_aligned_shape_that_fits(ms, ns, ks, by, memory):
    device = Device("u", "card", "fp16", memory_bytes=memory, alignment=(1, 1, by))
    wanted = [
        Shape(m, n, k)
        for m, n, k in itertools.product(*(sorted(set(axis)) for axis in (ms, ns, ks)))
        if k % by == 0 and 2 * (m * k + n * k + m * n) + 16 * (2 * m + n + 2 * k) <= memory
    ]
    given_axes = [parse_axis("m", axis) for axis in (ms, ns, ks)]
    if not wanted:
        with pytest.raises(InputError):
            Space(given_axes, device)
        return
    space = Space(given_axes, device)
    assert list(space.walk()) == wanted
    assert all(shape in space for shape in wanted)


def test_the_sizes_known_without_ml_dtypes_are_its_own():
    for kind in DTYPES.values():
        assert kind.operand_bytes == kind.operand.itemsize
        assert kind.output_bytes == kind.output.itemsize


def test_the_names_known_to_the_options_are_the_real_ones():
    assert tuple(DTYPES) == options.DTYPES
    assert tuple(BUILT_IN) == options.BACKENDS
