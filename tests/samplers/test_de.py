import itertools

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from fleetsearch.records.errors import InputError
from fleetsearch.samplers.de import DESampler
from tests.samplers.landscapes import new_study, run

LINE = dict.fromkeys("mnk", FloatDistribution(0, 1000))
GRID = dict.fromkeys("mnk", IntDistribution(16, 4096, step=16))


def bowl(shape):
    return 100 - np.abs(np.subtract(shape, (1024, 3008, 512))).sum(axis=-1) / 100


@pytest.mark.parametrize(("crossover", "crossed"), [(0, 1), (1, 3)])
def test_each_child_is_rand_1_bin_of_the_previous_generation(crossover, crossed):
    study = new_study(DESampler(population=6, mutation=0.7, crossover=crossover))
    members, *generations = run(study, bowl, 24, LINE).reshape(4, 6, 3)
    for children in generations:
        for slot, child in enumerate(children):
            donors = itertools.permutations(np.delete(members, slot, axis=0), 3)
            mutants = [np.clip(a + 0.7 * (b - c), 0, 1000) for a, b, c in donors]
            masks = [mask for mask in itertools.product((0, 1), repeat=3) if sum(mask) == crossed]
            assert any(
                np.allclose(child, np.where(mask, mutant, members[slot]))
                for mask, mutant in itertools.product(masks, mutants)
            )
        members = np.where((bowl(children) >= bowl(members))[:, None], children, members)


@pytest.mark.parametrize("in_flight", [1, 64])
def test_climbs_with_trials_in_flight_and_failing(in_flight):
    study = new_study(DESampler())
    shapes = run(
        study, bowl, 2000, GRID, in_flight=in_flight, fails=lambda *s: hash(s) % 5 == 0, stop=True
    )
    assert len(shapes) < 1250 + in_flight
    assert np.median(bowl(shapes[-50:])) > 93  # 60 for random shapes
    assert study.best_value > 99


def test_minimises_too():
    study = optuna.create_study(sampler=DESampler(population=10))
    run(study, lambda shape: -bowl(shape), 300, GRID)
    assert study.best_value < -99


@pytest.mark.parametrize(("gain", "trials"), [(0.0005, 5 * (1 + 3)), (0.002, 5 * 8)])
def test_stops_after_idle_generations_or_at_the_last(gain, trials):
    study = new_study(DESampler(population=5, generations=8, patience=3))
    count = itertools.count()
    assert (
        len(run(study, lambda _: (1 + gain) ** (next(count) // 5), 99, GRID, stop=True)) == trials
    )


def test_a_resumed_search_repeats_the_uninterrupted_one():
    whole, resumed = (new_study(DESampler(population=8, seed=5)) for _ in range(2))
    shapes = run(whole, bowl, 50, GRID)
    resumed.add_trials(whole.trials[:27])
    assert (run(resumed, bowl, 23, GRID) == shapes[27:]).all()
    assert (run(new_study(DESampler(population=8, seed=6)), bowl, 50, GRID) != shapes).any()


def test_stays_in_ranges_that_have_changed():
    past = new_study(DESampler(population=5))
    run(past, bowl, 20, GRID)
    study = new_study(DESampler(population=5))
    study.add_trials(past.trials)
    space = {"m": IntDistribution(7, 70, step=7), "n": IntDistribution(9, 9), "k": GRID["k"]}
    m, n, _ = run(study, bowl, 20, space).T
    assert set(m) <= set(range(7, 71, 7))
    assert set(n) == {9}


def test_evolves_choices():
    space = dict.fromkeys("mnk", CategoricalDistribution([256, 512, 1024, 2048, 3008, 4096]))
    shapes = run(new_study(DESampler(population=10)), bowl, 200, space)
    assert np.median(shapes[-20:], axis=0).tolist() == [1024, 3008, 512]


@pytest.mark.parametrize(
    "option",
    [
        {"population": 3},
        {"generations": 0},
        {"mutation": 0},
        {"crossover": 2},
        {"patience": 0},
        {"tolerance": -1},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        DESampler(**option)
