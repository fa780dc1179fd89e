import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetsearch.commands.search.proposer import Proposer
from fleetsearch.commands.search.request import SAMPLERS
from fleetsearch.hardware.memory import traffic_bytes
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Shape
from fleetsearch.records.sizes import parse_sizes
from fleetsearch.records.study import StudyInfo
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


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_no_default_trial_takes_more_time_or_memory_than_a_cube_of_20480(sampler):
    device = Device("a", "GPU", "bf16", "gpu", sm_count=132, memory_bytes=2**37)
    info = StudyInfo("search", "b", "bf16", "GPU", "gpu", peak_tflops=989, sm_count=132)
    proposer = Proposer(search_space([None] * 3, device), device, sampler, 0, info, {})
    cube, shapes = Shape(20480, 20480, 20480), []
    for _ in range(40):
        shapes.append(proposer.ask())
        proposer.tell(shapes[-1], 30 * math.log(shapes[-1].operations))  # the larger the faster
    assert max(each.operations for each in shapes) <= cube.operations
    assert max(traffic_bytes(each, "bf16") for each in shapes) <= 1.001 * traffic_bytes(
        cube, "bf16"
    )
    assert max(map(max, shapes)) > 20480 or sampler == "grid"


def test_the_bound_keeps_every_shape_of_the_sizes_that_were_given():
    device = Device("a", "GPU", "bf16", "gpu")
    assert Shape(1536, 2816, 65536) in search_space([None] * 3, device)
    assert Shape(65536, 65536, 16) not in search_space([None] * 3, device)
    assert Shape(2**17, 20480, 20480) in search_space([(2**17,), None, None], device)
    assert Shape(2**17, 2**17, 2**17) in search_space([(2**17,)] * 3, device)
