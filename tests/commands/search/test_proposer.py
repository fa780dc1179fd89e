import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetsearch.commands.search.proposer import Proposer
from fleetsearch.commands.search.request import SAMPLERS
from fleetsearch.records.device import Device
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import StudyInfo
from fleetsearch.samplers.space import search_space
from tests.modelled import Model

INFO = StudyInfo("search", "b", "bf16", "card", "gpu")
DEVICE = Device("u", "card", "bf16", memory_bytes=200_000)
ROOMY = Device("u", "card", "bf16")
AXES = [range(32, 257, 56), (8, 128, 200), range(64, 193, 128)]


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("sampler", SAMPLERS)
@settings(max_examples=4)
@given(seed=st.integers(0, 99), in_flight=st.integers(1, 8))
def test_every_shape_that_fits_is_proposed_exactly_once(sampler, table, seed, in_flight):
    rows = np.array(list(itertools.product(*AXES))[::2]) if table else None
    space = search_space(AXES, device := ROOMY if table else DEVICE, rows)
    everything = list(space.walk())
    assert len(everything) < 30
    past, owed = {everything[0]: 1.0, everything[1]: None, Shape(1, 1, 1): 9.0}, everything[5:7]
    proposer, running, proposed = Proposer(space, device, sampler, seed, INFO, past, owed), [], []
    while shape := proposer.ask():
        proposed.append(shape)
        running.append(shape)
        if len(running) >= in_flight:
            done = running.pop(seed % len(running))
            proposer.tell(done, None if done.n == 8 else Model().rate(done))
    assert proposed[:2] == owed
    assert sorted(proposed) == sorted(everything[2:])


@pytest.mark.parametrize("sampler", ["guided", "de", "cmaes", "random"])
def test_with_no_limit_a_search_ends_near_the_best(sampler):
    space = search_space([range(16, 2049, 16)] * 3, ROOMY)
    proposer, rates = Proposer(space, ROOMY, sampler, 0, INFO, {}), []
    while not proposer.converged():
        rates.append(Model().rate(shape := proposer.ask()))
        proposer.tell(shape, rates[-1])
        assert len(rates) < 1500
    assert max(rates) > 0.97 * Model().rate((128, 128, 2048))
