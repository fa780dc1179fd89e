import random
import re

import numpy as np
import pytest

from fleetsearch.hardware.sm_vote import SmVote
from fleetsearch.records.card_tests import WrongSm
from fleetsearch_kernels.diagnostics.same_tiles import marked_variants
from fleetsearch_kernels.runtime import toolchain
from fleetsearch_kernels.runtime.build import arch_of, build

RIGHT, WRONG = np.array([5, 6], np.uint16), np.array([5, 7], np.uint16)


def vote(sms, is_wrong, sm_count=None):
    """Block i runs on sms[i]."""
    counting = SmVote(sm_count or len(sms))
    tiles = [
        (sm, place, WRONG if is_wrong(sm, place) else RIGHT)
        for shift in range(4)
        for place, sm in enumerate(sms, shift)
    ]
    counting.add("kernel", tiles)
    return counting.result()


@pytest.mark.parametrize("seed", range(20))
def test_bad_sms_are_named_and_bad_memory_names_none(seed):
    rng = random.Random(seed)
    sms = rng.sample(range(144), rng.choice([8, 16, 132]))
    bad_sms = set(rng.sample(sms, rng.choice([0, 1, 2])))
    result = vote(sms, lambda sm, _: sm in bad_sms)
    assert result.wrong_sms == tuple(WrongSm(sm, ("kernel",), 4, 4, 6, 7) for sm in sorted(bad_sms))
    assert (result.wrong_tiles, result.covered) == (4 * len(bad_sms), tuple(sorted(sms)))

    bad_places = set(rng.sample(range(len(sms) + 3), 3))
    result = vote(sms, lambda _, place: place in bad_places)
    assert (result.wrong_tiles > 0, result.wrong_sms) == (True, ())


def test_a_fault_that_cannot_be_pinned_on_an_sm_is_still_counted():
    once = vote(range(8), lambda sm, place: (sm, place) == (3, 4))
    assert (once.wrong_tiles, once.wrong_sms) == (1, ())
    tie = vote(range(2), lambda sm, _: sm == 1)
    assert (tie.wrong_tiles, tie.wrong_sms) == (4, ())
    everywhere = vote(range(8), lambda sm, place: place - sm == 0 or (place - sm == 2 and sm < 6))
    assert (everywhere.wrong_tiles, everywhere.wrong_sms) == (14, ())


def test_only_sms_that_were_compared_are_covered():
    assert vote([4, 4], lambda *_: False).covered == ()
    assert vote([0, 2, 2], lambda *_: False, sm_count=3).covered == (0, 2)
    assert SmVote(8).result().covered == ()


@pytest.mark.parametrize(
    ("capability", "dtype", "instruction"),
    [
        ((9, 0), "bf16", r"HGMMA\.64x256x16\.F32\.BF16"),
        pytest.param((8, 0), "bf16", r"HMMA\.16816\.F32\.BF16", marks=pytest.mark.exhaustive),
        pytest.param((10, 0), "bf16", r"HMMA\.16816\.F32\.BF16", marks=pytest.mark.exhaustive),
        pytest.param((7, 5), "fp16", "FFMA", marks=pytest.mark.exhaustive),
    ],
)
def test_the_voting_kernel_is_the_real_product_and_reads_its_sm(capability, dtype, instruction):
    kernel = marked_variants(capability)[dtype].kernel
    sass = toolchain.run("nvdisasm", "-c", build(kernel, arch_of(capability)).cubin)
    assert re.search(instruction, sass)
    assert "SR_VIRTUALSMID" in sass
