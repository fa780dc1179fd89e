import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import parse_sizes
from fleetsearch.samplers.space import search_space

sizes = st.integers(1, 200)
axes = st.one_of(
    st.lists(sizes, min_size=1, max_size=6),
    st.builds(lambda a, n, step: range(a, a + n * step, step), sizes, st.integers(1, 7), sizes),
)


@given(axes, axes, axes, st.sampled_from([1, 2, 16]), st.integers(1_000, 400_000))
def test_the_walk_is_every_aligned_shape_that_fits(ms, ns, ks, by, memory):
    device = Device("u", "card", "fp16", memory_bytes=memory, alignment=(1, 1, by))
    wanted = [
        Shape(m, n, k)
        for m, n, k in itertools.product(*(sorted(set(axis)) for axis in (ms, ns, ks)))
        if k % by == 0 and 2 * (m * k + n * k + m * n) + 16 * (2 * m + n + 2 * k) <= memory
    ]
    given_axes = [parse_sizes("m", axis) for axis in (ms, ns, ks)]
    if not wanted:
        with pytest.raises(InputError):
            search_space(given_axes, device)
        return
    space = search_space(given_axes, device)
    assert list(space.walk()) == wanted
    assert all(shape in space for shape in wanted)
