"""Searches on modelled cards that meet faults."""

import sys
from collections import Counter

import psutil
import pytest

import fleetsearch
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.jobs import Job
from fleetsearch.fleet.observer import Observer
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.study import CardState, Verdict
from fleetsearch.worker import work
from tests.modelled import BACKEND, shapes_of

GRID = {"m": "128:1024:128", "n": 512, "k": 512, "sampler": "grid", "backend": BACKEND}
also_on_ray = pytest.mark.parametrize(
    "real", [False, pytest.param(True, marks=[pytest.mark.ray, pytest.mark.exhaustive])]
)


def search(**changes):
    (study,) = fleetsearch.search(**GRID | {"confirm": False, "local": True} | changes)
    return study


def states(study):
    return [card.state for card in sorted(study.cards.values(), key=lambda c: c.device.index)]


def verdicts(study):
    return {trial.shape.m: trial.verdict for trial in study.trials if trial.verdict}


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("slots", [1, 2])
def test_a_shape_that_crashes_healthy_cards_is_banned_and_no_card_is(model, slots):
    settings = model(faults=[{"do": 700, "m": [896]}], sleep_s=0.7 * (slots - 1))
    study = search(slots=slots, study="s")
    assert verdicts(study) == {896: Verdict.SHAPE}
    assert states(study) == [CardState.READY] * slots
    assert [incident.verdict for incident in study.incidents] == [Verdict.SHAPE] * 2
    crashes = [run for run in settings.log() if run["fault"]]
    assert len({run["pid"] for run in crashes}) == 2
    assert len({run["card"] for run in crashes}) == slots
    assert len(search(slots=slots, study="s").trials) == 8
    assert len([run for run in settings.log() if run["fault"]]) == 2


def test_a_reference_shape_that_crashes_is_replaced(model):
    settings = model(faults=[{"do": 700, "m": [1024]}])
    study = search()
    assert (len(study.measurements), study.info.reference.m) == (7, 128)
    assert len([run for run in settings.log() if run["fault"]]) == 2


@also_on_ray
def test_trials_that_kill_or_hang_their_worker_pass_in_a_new_one(model, folder, real, capfd):
    rules = {384: "exit", 512: "segfault", 640: "hang", 768: 46}
    settings = model(faults=[{"do": do, "m": [m], "times": 1} for m, do in rules.items()])
    study = search(trial_timeout=8)
    assert len(study.measurements) == 8
    assert [(each.fault.kind, each.verdict) for each in study.incidents] == [
        ("lost worker", Verdict.TRANSIENT),
        ("lost worker", Verdict.TRANSIENT),
        ("hang", Verdict.TRANSIENT),
        ("busy", Verdict.BUSY),
    ]
    assert len({run["pid"] for run in settings.log()}) == 5
    if real:
        (hung,) = folder.glob("hung-*")
        assert all(gone(int(pid)) for pid in hung.name.split("-")[1:])
        assert "Unhandled error" not in capfd.readouterr().err
    assert fleetsearch.load_study().trials[4].fault.startswith("640x512x512 on ")


def test_bad_cards_are_quarantined_also_across_a_resume_unless_they_pass_the_control(model):
    rules = [{"do": 214, "card": [1]}, {"do": "ecc", "card": [2]}, {"do": 700, "card": [3]}]
    settings = model(faults=rules)
    study = search(slots=4, study="s")
    assert states(study) == [CardState.READY] + [CardState.QUARANTINED] * 3
    assert {each.card for each in study.measurements} == {"GPU-modelled-0"}
    assert (len(study.measurements), verdicts(study)) == (8, {})
    assert {each.verdict for each in study.incidents} == {Verdict.CARD}
    attempts = Counter(run["card"] for run in settings.log() if run["fault"])
    assert attempts == {1: 1, 2: 1, 3: 5}
    assert "ECC" in study.cards["GPU-modelled-2"].reason

    settings = model()
    before = len(settings.log())
    study = search(slots=4, study="s", m="128:2048:128")
    assert states(study) == [CardState.READY, *[CardState.QUARANTINED] * 2, CardState.READY]
    runs = [run for run in settings.log()[before:] if run["shape"]]
    assert {run["card"] for run in runs} == {0, 3}
    assert next(run["shape"] for run in runs if run["card"] == 3) == [256, 256, 256]


def test_a_card_on_probation_that_fails_the_control_takes_no_job(model):
    settings = model(faults=[{"do": 700, "card": [1]}])
    with Connection(FleetOptions(backend=BACKEND, slots=2)).open() as fleet:
        observer = Observer()
        observer.card_opened = fleet.require_control
        with fleet.observed_by(observer):
            assert [card.device.index for card in fleet.open_all()] == [0]
    assert fleet.cards[1].state == CardState.QUARANTINED
    assert set(shapes_of(settings.log())) == {(256, 256, 256)}


def test_cards_set_aside_take_shared_jobs_only_when_no_other_can(model):
    model()
    with Connection(FleetOptions(backend=BACKEND, slots=2)).open() as fleet:
        first, second = (card.device for card in fleet.open_all())

        def used():
            jobs = [Job(work.describe, first.model, 10) for _ in range(4)]
            return {job.ran_on.device.uuid for job in fleet.run(jobs)}

        fleet.set_aside([first.uuid])
        assert used() == {second.uuid}
        fleet.quarantine(fleet.cards[1], "for the test")
        assert used() == {first.uuid}


def test_running_out_of_memory_marks_only_that_shape(model):
    settings = model(faults=[{"do": 2, "m": [896]}])
    study = search()
    assert (verdicts(study), states(study)) == ({896: Verdict.INFEASIBLE}, [CardState.READY])
    assert len({run["pid"] for run in settings.log()}) == 1
    assert [shape.m for shape in shapes_of(settings.log())].count(896) == 1


def test_a_card_that_gave_a_wrong_answer_cannot_supply_the_headline(model):
    rules = [{"do": "wrong", "card": [1], "times": 1}, {"do": "wrong", "m": [896]}]
    model(faults=rules, speeds=[1, 1.5], sleep_s=0.02)
    study = search(slots=2, confirm=True)
    assert study.cards["GPU-modelled-1"].wrong_answers == 1
    # The shape that is wrong on any card says nothing against the other one.
    assert study.headline.burst.measurement.card == "GPU-modelled-0"
    assert study.headline.sustained.measurement.card == "GPU-modelled-0"


def test_a_wrong_set_up_stops_the_node_and_blames_no_card(model, cli):
    settings = model(faults=[{"do": 222, "open": True}])
    done = cli("search", "--backend", BACKEND, "--slots", 2, status=1)
    assert done.stderr.count("CUDA error 222") == 1
    assert "quarantined" not in done.stderr
    assert shapes_of(settings.log()) == []


def test_with_no_device_left_the_reason_is_given_and_nothing_is_scored(model):
    model(faults=[{"do": 214, "m": [384]}])
    with pytest.raises(fleetsearch.RunError, match=r"no device is left.*error 214"):
        search()
    study = fleetsearch.load_study()
    assert (len(study.measurements), verdicts(study)) == (2, {384: Verdict.NO_CARD})


@also_on_ray
def test_a_card_comes_back_after_the_users_reset(model, folder, real):
    settings = model(faults=[{"do": 214, "m": [384], "until": "reset-GPU-modelled-0"}])
    script = (
        "import json, psutil, sys; pid = json.loads(open('runs').readlines()[-1])['pid']; "
        "assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == 'zombie'; "
        "open('reset-' + sys.argv[1], 'w')"
    )
    study = search(reset_command=f'{sys.executable} -c "{script}" {{uuid}}')
    assert (len(study.measurements), states(study)) == (8, [CardState.READY])
    assert len({run["pid"] for run in settings.log()}) == 2


def test_a_worker_that_cannot_be_killed_is_abandoned_and_the_run_goes_on(model, hosts):
    model(faults=[{"do": "hang", "card": [1]}])
    hosts.unkillable = {1}
    study = search(slots=2, trial_timeout=5)
    assert len(study.measurements) == 8
    assert study.cards["GPU-modelled-1"].reason == "hung, and its process cannot be killed"
