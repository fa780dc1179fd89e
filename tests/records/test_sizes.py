import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.records.errors import InputError
from fleetsearch.records.sizes import parse_sizes, sizes_text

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
    assert list(parse_sizes("m", text)) == wanted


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
        parse_sizes("k", text)


@given(axes)
def test_an_axis_survives_being_stored(values):
    assert list(parse_sizes("m", sizes_text(parse_sizes("m", values)))) == sorted(set(values))


@given(st.text("0123456789:,- .e", max_size=12))
def test_any_text_gives_positive_sizes_or_a_clear_error(text):
    try:
        axis = parse_sizes("m", text)
    except InputError:
        return
    assert 1 <= axis[0] <= axis[-1]
