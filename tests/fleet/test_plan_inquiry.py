"""Whose fault it is when one of our own kernels fails, through every command."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fleetsearch
from fleetsearch.records.study import CardState, Verdict
from tests.commands.audit import fleets
from tests.planned import PLANS, Break, kernels  # noqa: F401

pytestmark = pytest.mark.usefixtures("small_cards")
SIZES = {"m": "32:128:32", "n": 32, "k": 32}
HOWS = ["crash", "hang", "wrong"]


@pytest.fixture
def small_cards(monkeypatch):
    """Their memory keeps a warm-up, whose answer is really computed, small."""
    small = {"device": {"memory_bytes": 2**20}}
    monkeypatch.setenv(fleets.VARIABLE, json.dumps(dict.fromkeys(range(4), small)))


@pytest.fixture
def breaks(kernels):  # noqa: F811
    return kernels.breaks


def search(slots, **options):
    return fleetsearch.search(**SIZES, backend="numba", slots=slots, sampler="grid", **options)[0]


def no_card_is_blamed(study):
    return all(card.trusted and card.state == CardState.READY for card in study.cards.values())


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize(("slots", "verdict"), [(1, Verdict.UNDECIDED), (3, Verdict.PLAN)])
def test_when_every_plan_fails_the_search_goes_on_with_cublas(breaks, how, slots, verdict):
    breaks.append(Break("wgmma*", how))
    study = fleetsearch.load_study(search(slots).name)
    assert [each.backend for each in study.measurements] == ["cublas"] * 4
    assert study.headline.burst.measurement.backend == "cublas"
    assert (study.headline.sustained.cards, no_card_is_blamed(study)) == (slots, True)
    assert {each.verdict for each in study.incidents} == {verdict}
    assert [note.split()[2] for note in study.notes[:3]] == PLANS[:3]
    assert "cuBLASLt takes their place" in study.notes[3]


@pytest.mark.parametrize("how", HOWS)
def test_one_bad_plan_is_named_and_the_next_takes_its_place(breaks, cli, how):
    breaks.append(Break("wgmma_a", how))
    sizes = [f"--{side}={size}" for side, size in SIZES.items()]
    shown = cli("search", "--backend=numba", "--slots=2", *sizes).stdout
    study = fleetsearch.load_study()
    assert {each.kernel for each in study.measurements} == {"wgmma_b"}
    assert (study.headline.burst.measurement.kernel, no_card_is_blamed(study)) == ("wgmma_b", True)
    assert shown.count("Our plan wgmma_a was dropped") == 1


def test_a_lone_cards_wrong_answer_leaves_the_headline_to_cublas(breaks):
    breaks.append(Break("wgmma_a", "wrong", times=1))
    study = search(1)
    assert study.headline.burst.measurement.backend == "cublas"
    assert study.headline.own_burst.measurement.kernel == "wgmma_b"
    assert "may be ours or the card's" in study.headline.notes[0]


def test_a_lone_card_whose_errors_stay_with_one_sm_is_blamed(breaks, monkeypatch):
    wrong_sm = {"sm": 7, "kernels": [], "wrong_tiles": 2, "tiles": 2, "expected": 0, "found": 1}
    card = {"device": {"memory_bytes": 2**20}, "sms": {"wrong_sms": [wrong_sm]}}
    monkeypatch.setenv(fleets.VARIABLE, json.dumps({0: card}))
    breaks.append(Break("wgmma_a", "wrong", times=1))
    with pytest.raises(fleetsearch.RunError, match="gave a wrong answer"):
        search(1)


@pytest.mark.parametrize("how", HOWS)
def test_a_card_that_alone_fails_a_plan_is_still_blamed(breaks, how):
    breaks.append(Break("wgmma_a", how, cards=[1]))
    study = search(3)
    assert not study.notes
    assert {each.kernel for each in study.measurements} == {"wgmma_a"}
    assert {each.card for each in study.incidents} == {"GPU-modelled-1"}
    assert study.trusts("GPU-modelled-1") == (how != "wrong")
    assert not {each.verdict for each in study.incidents} & {Verdict.PLAN, Verdict.OPEN}


@pytest.mark.parametrize("slots", [1, 2])
def test_what_cublas_fails_too_or_what_never_comes_again_drops_no_plan(breaks, slots):
    breaks += [Break("*", m=96), Break("wgmma_a", m=32, times=1)]
    study = search(slots)
    assert (study.notes, no_card_is_blamed(study)) == ([], True)
    verdicts = {(each.shape.m, each.verdict) for each in study.incidents}
    assert verdicts == {(96, Verdict.SHAPE), (32, Verdict.TRANSIENT)}


def test_a_card_that_fails_cublas_too_is_quarantined_by_its_control(breaks, kernels):  # noqa: F811
    breaks.append(Break("*", cards=[1]))
    study = search(2)
    assert (study.cards["GPU-modelled-1"].state, study.notes) == (CardState.QUARANTINED, [])
    breaks[:] = [Break("wgmma*", times=1)]
    kernels.ran.clear()
    search(1, confirm=False)
    assert kernels.ran[:2] == ["wgmma_a", "cublasLt"]


@pytest.mark.parametrize("how", [*HOWS, "skip"])
def test_a_bad_racer_loses_and_costs_no_row(breaks, how):
    breaks.append(Break("wgmma_b", how))
    rows = fleetsearch.measure(**SIZES, backend="numba,cublas", slots=1)
    assert list(rows.kernel) == ["wgmma_a", "cublasLt"] * 4
    was_seen = how != "wrong"  # a plan that loses the race anyway is never checked
    assert ("wgmma_b was dropped" in "".join(rows.attrs["notes"])) == was_seen


def test_a_named_backend_is_never_replaced_in_a_row(breaks):
    breaks.append(Break("wgmma*"))
    rows = fleetsearch.measure(**SIZES, backend="numba,cublas", slots=2)
    assert list(rows.backend[rows.tflops.notna()]) == ["cublas"] * 4
    assert set(rows.reason[rows.tflops.isna()]) == {"infeasible: our wgmma kernels have failed"}


def test_kernels_that_fail_in_one_layout_still_run_in_another(breaks, folder):
    breaks.append(Break("wgmma*", layout="nn"))
    (folder / "shapes.csv").write_text("m,n,k,layout\n32,32,32,nn\n64,32,32,nt\n")
    rows = fleetsearch.measure(shapes="shapes.csv", backend="numba", slots=1)
    assert list(rows.tflops.notna()) == [False, True]
    assert "fp32 in layout nn fail one after another" in rows.attrs["notes"][-1]


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize(("slots", "verdict"), [(1, "untested"), (2, "pass")])
def test_an_audit_sends_no_card_back_for_our_plan(breaks, how, slots, verdict):
    breaks.append(Break("wgmma_a", how))
    audit = fleetsearch.audit(m=32, n=32, k=32, time=0.3, backend="numba", slots=slots)
    assert fleets.verdicts(audit) == [verdict] * slots
    assert "plan_dropped" in {each.code for each in audit.fleet_findings}


def test_roofline_advise_and_doctor_go_on_and_name_the_plan(breaks):
    breaks.append(Break("wgmma_a"))
    fleet = {"backend": "numba", "slots": 2}
    (roofline,) = fleetsearch.roofline(**SIZES, **fleet)
    (advice,) = fleetsearch.advise(m=40, n=32, k=32, **fleet)
    diagnosis = fleetsearch.doctor(slots=2, backend="numba")
    assert (len(roofline.shapes), advice.step_s > 0) == (4, True)
    assert all(test.passed for test in diagnosis.devices)
    for notes in roofline.notes, advice.notes, diagnosis.problems:
        assert any("wgmma_a was dropped" in note for note in notes)


@pytest.mark.exhaustive
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(1, 4),
    st.lists(
        st.tuples(
            st.sampled_from([*PLANS, "wgmma*"]),
            st.sampled_from([*HOWS, "skip"]),
            st.none(),
            st.sampled_from([None, 32, 64]),
        ),
        max_size=4,
    ),
)
def test_however_our_plans_fail_on_healthy_cards_none_is_blamed(breaks, slots, failures):
    breaks[:] = [Break(*each) for each in failures]
    study = search(slots)
    assert (len(study.measurements), no_card_is_blamed(study)) == (4, True)
    assert study.headline.sustained.cards == slots
    assert {each.verdict for each in study.incidents} <= {Verdict.PLAN, Verdict.UNDECIDED}
