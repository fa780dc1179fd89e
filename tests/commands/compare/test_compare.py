"""`compare`: the same products only, real changes only, and a gate."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

import fleetsearch
from fleetsearch.commands.compare import statistics
from fleetsearch.records.errors import InputError
from tests.modelled import BACKEND


def run(seconds, error=None, **columns):
    """What `measure` returns for M = 1, 2, ..."""
    frame = pd.DataFrame({"m": np.arange(len(seconds)) + 1, "n": 64, "k": 64, "seconds": seconds})
    if error:
        frame = frame.assign(tflops_low=1 - error, tflops_high=1 + error, samples=5)
    return frame.assign(**columns)


def listed(changes):
    return [each.shape.m for each in changes]


def test_only_the_same_products_count():
    kinds = {"dtype": ["bf16", "fp8", "bf16", "bf16"], "layout": ["nt", "nt", "nn", "nt"]}
    a = run([1, 1, 1, 1], m=8, batch=[1, 1, 1, 2], **kinds)
    b = pd.concat([a[:2].assign(seconds=[0.5, 2]), a[2:].assign(seconds=1e-3, k=65)])
    found = fleetsearch.compare(a, b)
    assert (found.products, found.only_a, found.only_b, found.ratio) == (2, 2, 2, 1)
    assert "--repeats" in found.notes[-1]


def test_single_backends_and_models_are_rivals_but_among_several_like_meets_like():
    ours = run([1, 1], backend="numba", model="H100", versions="driver=570; torch=2.9")
    theirs = run([0.5, 0.5], backend="cublas", model="H200", versions="driver=580; torch=2.9")
    found = fleetsearch.compare(ours, theirs)
    assert found.ratio == pytest.approx(2)
    assert found.differences == {
        "model": ("H100", "H200"),
        "backend": ("numba", "cublas"),
        "driver": ("570", "580"),
    }
    both = pd.concat([ours, theirs.assign(model="H100")])
    found = fleetsearch.compare(both, ours.assign(seconds=4))
    assert (found.products, found.only_a, found.ratio) == (2, 2, pytest.approx(0.25))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"dtype": "bf16"}, {"dtype": "fp8"}, "their dtype is bf16 and fp8"),
        ({"timing": "burst"}, {"timing": "sustained"}, "their timing is burst and sustained"),
        ({"dtype": ["bf16", "fp8"]}, {}, "has no column dtype"),
        ({}, {"k": 65}, "measure --shapes"),
        ({}, {"seconds": None}, "no product with a time"),
        ({}, {"flags": "ERROR: this card gave a wrong answer"}, "no product with a time"),
    ],
)
def test_unlike_things_are_not_compared(a, b, message):
    with pytest.raises(InputError, match=message):
        fleetsearch.compare(run([1, 1]).assign(**a), run([1, 1]).assign(**b))


def sampled(rng, truth, noise, between):
    """Five samples of each, in a run whose own samples do not show all of its noise."""
    level = truth * np.exp(between * rng.standard_normal(len(truth)))
    samples = level * (1 + noise * rng.standard_normal((5, len(truth))))
    errors = t.ppf(0.975, 4) * samples.std(0, ddof=1) / np.sqrt(5) / samples.mean(0)
    return statistics.Times(samples.mean(0), errors, np.full(len(truth), 5))


@pytest.mark.parametrize("count", [3, 12, 300])
@pytest.mark.parametrize(("noise", "between"), [(0.001, 0.005), (0.05, 0.0), (0.05, 0.005)])
def test_noise_alone_lists_nothing_and_the_interval_holds(count, noise, between):
    rng, alarms, misses = np.random.default_rng(count), 0, 0
    for _ in range(100):
        a, b = (sampled(rng, np.full(count, 1e-3), noise, between) for _ in "ab")
        low, high = statistics.whole(a, b)[1]
        alarms += int(statistics.real_changes(a, b).any())
        misses += int(not low <= 1 <= high)
    assert max(alarms, misses) <= 10


def test_real_changes_are_found_among_few_and_among_many():
    found = fleetsearch.compare(run([1, 1, 1], 0.002), run([1.005, 1.1, 0.8], 0.002))
    assert (listed(found.regressions), listed(found.improvements)) == ([2], [3])
    assert not fleetsearch.compare(run([1, 1, 1], 0.3), run([1, 1.1, 0.8], 0.3)).regressions
    half = run([1.3] * 100 + [1] * 100, 0.002)
    assert len(fleetsearch.compare(run([1] * 200, 0.002), half).regressions) == 100


def test_stray_single_timings_are_not_regressions_but_a_real_one_is():
    rng = np.random.default_rng(0)
    before, after = np.exp(rng.laplace(0, 0.02, (2, 4000))) * np.geomspace(1e-6, 1e-2, 4000)
    assert np.count_nonzero(after > 1.05 * before) > 300
    after[[99, 2999]] *= 2, 3
    found = fleetsearch.compare(run(before), run(after))
    assert (listed(found.regressions), found.improvements) == ([3000, 100], [])


def test_the_gate(cli):
    run([1, 1, 1], 0.002, timing="burst").to_csv("a.csv")
    run([1, 1.1, 1], 0.002, timing="burst").to_json("b.json", orient="records")
    run([1, None, 1], 0.002, timing=["burst", None, "burst"]).to_csv("broken.csv")
    printed = cli("compare", "a.csv", "b.json").stdout
    assert "B / A: 0.969" in printed
    assert "2x64x64" in printed
    assert "Passed" in cli("compare", "a.csv", "b.json", "--fail-below", 0.95).stdout
    assert "below 0.98" in cli("compare", "a.csv", "b.json", "--fail-below", 0.98, status=1).stdout
    done = cli("compare", "a.csv", "broken.csv", "--fail-below", 0.5, "--json", status=1)
    assert [each["shape"] for each in json.loads(done.stdout)["lost"]] == [[2, 64, 64]]
    assert "such as 0.97" in cli("compare", "a.csv", "b.json", "--fail-below", 97, status=2).stderr
    assert "c.csv is no file" in cli("compare", "a.csv", "c.csv", status=2).stderr


def test_studies_of_two_databases_and_an_export(model, cli):
    sizes = {"m": "128:1280:128", "n": 256, "k": 512, "sampler": "grid", "backend": BACKEND}
    model()
    fleetsearch.search(**sizes, study="old")
    model(tflops=110, faults=[{"do": 700, "m": [384]}])
    fleetsearch.search(**sizes, study="new", storage="sqlite:///other.db")
    fleetsearch.export("new", storage="sqlite:///other.db", out="new.csv")
    printed = cli("compare", "old", "new", "--storage-b", "sqlite:///other.db").stdout
    assert "B is 10.0% faster" in printed
    found = fleetsearch.compare("old", "new.csv")
    assert (found.products, len(found.improvements), listed(found.lost)) == (9, 9, [384])
