"""What the guided sampler promises to a study, whatever the device."""

import itertools
import pickle

import numpy as np
import optuna
import pytest
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from fleetsearch.hardware.memory import fits
from fleetsearch.records.errors import InputError
from fleetsearch.samplers import candidates, search
from fleetsearch.samplers.guided import GuidedSampler
from fleetsearch.samplers.posterior import Posterior
from tests.samplers.landscapes import FULL, Gpu, new_study, run, shape_of, shapes_of

FACTS = (120, 600, 2500)
ROWS = np.random.default_rng(0).integers(100, 9000, (300, 3))
AXES = st.one_of(
    st.builds(
        lambda low, steps, step: IntDistribution(low, low + steps * step, step=step),
        st.integers(1, 5000),
        st.integers(0, 3),
        st.integers(1, 300),
    ),
    st.lists(st.integers(1, 5000), min_size=1, max_size=3, unique=True).map(
        CategoricalDistribution
    ),
)


def sizes(axis):
    if isinstance(axis, CategoricalDistribution):
        return axis.choices
    return range(axis.low, axis.high + 1, axis.step)


def objective(trial):
    return float(Gpu()([trial.suggest_int(side, 16, 8192, step=16) for side in "mnk"]))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.fixed_dictionaries(dict.fromkeys("mnk", AXES)), st.booleans(), st.randoms())
def test_tries_every_shape_once_in_any_order_of_results(space, listed, random):
    everything = set(itertools.product(*(sizes(space[side]) for side in "mnk")))
    sampler = GuidedSampler(*FACTS, space=space)
    study, running = new_study(sampler), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "MAX_LISTED", 100 if listed else 0)
        for _ in everything:
            assert not sampler.converged(study)
            running.append(study.ask(space))
            while running and random.random() < 0.45:
                trial = running.pop(random.randrange(len(running)))
                if random.random() < 0.2:
                    study.tell(trial, state=TrialState.FAIL)
                else:
                    study.tell(trial, random.choice([0.0, 1e-9, 3.0, 500.0, float("inf")]))
        assert set(shapes_of(study)) == everything
        for trial in running:
            study.tell(trial, 1.0)
        assert sampler.converged(study)
        assert shape_of(study.ask(space)) in everything


def test_finds_the_last_untried_shapes_of_a_space_larger_than_its_pool(monkeypatch):
    for name in ("PROMISING", "NEIGHBOURS", "RANDOM"):
        monkeypatch.setattr(search, name, 8)
    space = {side: IntDistribution(128, 768, step=128) for side in "mnk"}
    shapes = run(new_study(GuidedSampler(*FACTS)), Gpu(), 6**3, space, in_flight=8)
    assert len(np.unique(shapes, axis=0)) == 6**3


@pytest.mark.parametrize("facts", [FACTS, ()])
def test_a_resumed_search_repeats_the_uninterrupted_one(facts):
    options = {"noise": 0.01, "fails": lambda m, n, k: k > 12000}
    whole = new_study(GuidedSampler(*facts, seed=3))
    shapes = run(whole, Gpu(), 56, **options)
    resumed = new_study(GuidedSampler(*facts, seed=3))
    resumed.add_trials(whole.trials[:37])
    assert (run(resumed, Gpu(), 19, **options) == shapes[37:]).all()


def test_the_seed_decides_the_sequence():
    first, again, other = (run(new_study(GuidedSampler(seed=s)), Gpu(), 6) for s in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_resumes_into_other_ranges():
    past = new_study(GuidedSampler(*FACTS))
    run(past, Gpu(), 400, stop=True)
    space = {side: IntDistribution(24, 984, step=24) for side in "mnk"}
    study = new_study(GuidedSampler(*FACTS, space=space))
    study.add_trials(past.trials)
    assert not study.sampler.converged(study)
    shapes = run(study, Gpu(), 20, space)
    everything = list(itertools.product(*map(sizes, space.values())))
    assert set(map(tuple, shapes)) <= set(everything)
    assert Gpu()(shapes).max() >= 0.98 * Gpu()(everything).max()


def test_the_model_stays_the_same_size_as_the_study_grows(monkeypatch):
    shapes = np.random.default_rng(0).integers(1, 1281, (3000, 3)) * 16
    study = new_study(GuidedSampler(*FACTS))
    study.add_trials(
        optuna.create_trial(
            params=dict(zip("mnk", shape, strict=True)), distributions=FULL, value=v
        )
        for shape, v in zip(shapes.tolist(), Gpu()(shapes), strict=True)
    )
    modelled, predict = [], Posterior.predict
    monkeypatch.setattr(
        Posterior, "predict", lambda self, y: modelled.append(len(y)) or predict(self, y)
    )
    assert Gpu()(run(study, Gpu(), 10)).max() > Gpu()(shapes).max()
    assert max(modelled) < 200


def test_blas_runs_on_one_thread_only_while_it_plans(monkeypatch):
    def threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if "numpy" in p["filepath"]
        }

    during, predict = [], Posterior.predict
    monkeypatch.setattr(
        Posterior, "predict", lambda *args: during.append(threads()) or predict(*args)
    )
    with threadpoolctl.threadpool_limits(2):
        new_study(GuidedSampler()).ask(FULL)
        assert (during, threads()) == ([{1}], {2})


@pytest.mark.parametrize("memory_bytes", [20_000, 30_000_000])
def test_every_shape_fits_the_memory(memory_bytes):
    shapes = run(new_study(GuidedSampler(*FACTS, memory_bytes=memory_bytes)), Gpu(), 30)
    assert fits(shapes, "bf16", memory_bytes).all()
    assert len(np.unique(shapes, axis=0)) == 30


@pytest.mark.parametrize("high", [9000, 5000])
def test_candidates_are_proposed_whole_from_the_first_trial(high):
    study = new_study(GuidedSampler(*FACTS, candidates=ROWS))
    study.optimize(lambda t: float(Gpu()([t.suggest_int(side, 100, high) for side in "kmn"])), 30)
    assert len(set(shapes_of(study)) & set(map(tuple, ROWS[(high >= ROWS).all(axis=1)]))) == 30


def test_finds_the_one_good_row_of_a_long_list():
    rows = np.random.default_rng(0).integers(1, 5000, (100_000, 3)) * 2 + 1
    rows[77_777] = (3840, 2048, 8192)
    space = dict.fromkeys("mnk", IntDistribution(1, 10_000))
    shapes = run(new_study(GuidedSampler(*FACTS, candidates=rows)), Gpu(), 3, space)
    assert [3840, 2048, 8192] in shapes.tolist()


def test_enqueued_shapes_count_as_tried_and_partial_ones_are_completed():
    favourite = shape_of(new_study(GuidedSampler(*FACTS)).ask(FULL))
    study = new_study(GuidedSampler(*FACTS))
    study.enqueue_trial(dict(zip("mnk", favourite, strict=True)))
    study.enqueue_trial({"n": 1280})
    shapes = run(study, Gpu(), 20, in_flight=4)
    assert len(np.unique(shapes, axis=0)) == 20
    assert shapes[1, 1] == 1280
    assert Gpu()(shapes[1]) > 0.9 * Gpu()(favourite)


def test_trials_that_ask_for_their_sides_in_turn_get_different_shapes():
    study = new_study(GuidedSampler(*FACTS))
    trials = [study.ask() for _ in range(8)]
    for side, trial in itertools.product("mnk", trials):
        trial.suggest_int(side, 16, 8192, step=16)
    assert len(set(shapes_of(study))) == 8


def test_a_range_may_depend_on_an_earlier_side():
    def tall(trial):
        m = trial.suggest_int("m", 256, 4096, step=256)
        n = trial.suggest_int("n", 64, m // 2, step=64)
        return float(Gpu()([m, n, trial.suggest_categorical("k", [4096, 1000])]))

    study = new_study(GuidedSampler(*FACTS))
    study.optimize(tall, 8)
    assert all(n <= m // 2 for m, n, _ in shapes_of(study))
    assert study.best_value > 400


@pytest.mark.exhaustive
def test_serves_threads_on_a_database_with_other_parameters(tmp_path):
    study = new_study(GuidedSampler(*FACTS), storage=f"sqlite:///{tmp_path}/study.db")
    study.optimize(lambda t: objective(t) - t.suggest_float("x", 0, 1), 12, n_jobs=3)
    assert len(set(shapes_of(study))) == len({trial.params["x"] for trial in study.trials}) == 12


def test_stops_a_study_only_through_the_callback():
    study = new_study(GuidedSampler(*FACTS))
    study.optimize(objective, 400, callbacks=[study.sampler.stop_when_converged])
    stopped_at = len(study.trials)
    assert stopped_at < 400
    study.optimize(objective, 10)
    assert len(set(shapes_of(study))) == stopped_at + 10


def test_survives_pickling_and_a_change_of_study():
    study = new_study(GuidedSampler(*FACTS))
    first = run(study, Gpu(), 5)
    assert (run(pickle.loads(pickle.dumps(study)), Gpu(), 3) == run(study, Gpu(), 3)).all()
    assert (run(new_study(study.sampler), Gpu(), 5) == first).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sm_count": 0}, "sm_count"),
        ({"peak_tflops": float("nan")}, "peak_tflops"),
        ({"dtype": "fp4"}, "dtype"),
        ({"candidates": []}, "candidates"),
        ({"candidates": [[1, 2]]}, "candidates"),
        ({"candidates": [[1, 2, 3], [1, 2]]}, "candidates"),
        ({"candidates": [[1, 2, 0.5]]}, "candidates"),
        ({"candidates": [[17, 17, 17]]}, "no candidate"),
        ({"memory_bytes": 100}, "no shape"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        new_study(GuidedSampler(**options)).ask(FULL)


def test_bad_studies_are_refused():
    with pytest.raises(InputError, match="maximize"):
        optuna.create_study(sampler=GuidedSampler()).ask(FULL)
    with pytest.raises(InputError, match="m must take positive integers"):
        new_study(GuidedSampler()).ask(FULL | {"m": FloatDistribution(1, 2)})
