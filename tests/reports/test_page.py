"""What the report says, read without a browser."""

from dataclasses import replace
from pathlib import Path

import pytest

import fleetsearch
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import CardState, Headline, Verdict
from fleetsearch.records.text import rate
from fleetsearch.reports.page import search_plots
from tests.reports import studies
from tests.reports.conftest import Written
from tests.reports.studies import AWKWARD, add_failure, audit, roofline, search


def set_trial(study, number, shape, tflops):
    trial = study.trials[number]
    device = study.cards[trial.measurement.card].device
    trial.shape, trial.measurement = shape, studies.measured(shape, tflops, device)


def test_the_headline_is_the_confirmed_figure_and_not_a_luckier_trial(written):
    study = search()
    set_trial(study, 7, Shape(4096, 4096, 4096), 888.8)
    page = written(study)
    for text in (
        "burst 701.5 TFLOP/s at 4096x4096x8192 (cublas)",
        "698.7 to 704.3, from 10 samples",
        "70.9% of 989.4, from the datasheet",
        "the tensor cores are busy in 74% of cycles, and the clock is 1,755 MHz",
        "sustained 612.5 TFLOP/s",
        "650 W, 0.942 TFLOP/s per watt",
        "GPU-00000000",
    ):
        assert text in page["headline"]
    assert "888.8" not in page["headline"]
    assert "4096x4096x4096 888.8 node0:3" in page["trials"]
    best = page.trace("convergence", "best single trial")
    assert (best["x"][-2:], best["y"][-1]) == ([7, 59], pytest.approx(888.8))
    assert page.trace("convergence", "confirmed burst")["y"] == pytest.approx([701.5] * 2)
    assert "cache is cold" in page["method"]
    assert f"fleetsearch {fleetsearch.__version__}" in page["versions"]


@pytest.mark.parametrize("headline", [None, Headline(notes=["every finalist failed"])])
def test_an_unconfirmed_search_has_no_figure(written, headline):
    study = search(confirmed=False)
    study.headline, study.stop_reason = headline, "it was interrupted"
    page = written(study)
    assert "No confirmed figure" in page["headline"]
    assert "because it was interrupted" in page["headline"]
    assert "TFLOP/s" not in page["headline"]
    assert ("every finalist failed" in page["headline"]) == bool(headline)
    assert rate(max(each.tflops for each in study.measurements)) in page["trials"]


@pytest.mark.parametrize("failures", [0, 3])
def test_a_search_with_no_result_says_so(written, failures):
    study = search(trials=0, confirmed=False)
    for _ in range(failures):
        add_failure(study)
    page = written(study)
    assert "Nothing was measured" in page["headline"]
    assert page["faults"].count("CUDA error 700") == failures
    assert page.plots == {}


@pytest.mark.parametrize("make", [search, audit, roofline])
@pytest.mark.parametrize(
    ("kind", "caveat"), [("cpu", "CPU, not a GPU"), ("replay", "replay, not a measurement")]
)
def test_what_is_no_gpu_is_labelled_at_the_top_and_under_each_plot(written, make, kind, caveat):
    page = written(make(kind=kind, model="Some device"))
    assert f"{caveat}.".lower() in page["header"].lower()
    captions = Path("fleetsearch-report.html").read_text().split("<figcaption>")[1:]
    assert len(captions) == len(page.plots) > 0
    assert all(caveat in each.partition("</figcaption>")[0] for each in captions)


def test_int8_is_counted_in_operations(written):
    study = search(confirmed=False)
    study.info = replace(study.info, dtype="int8")
    page = written(study)
    assert "TOP/s" in page["trials"]
    assert "TFLOP/s" not in page["plots"] + page["trials"] + page["cards"] + page["roofline"]


def test_a_card_that_gave_a_wrong_answer_sets_no_record(written):
    study = search()
    set_trial(study, 4, Shape(4096, 4096, 4096), 888.8)
    card = study.cards["GPU-00000000"]
    card.wrong_answers, card.state, card.reason = 2, CardState.QUARANTINED, "checksums were off"
    page = written(study)
    assert "888.8" not in page["trials"] + str(page.plots["map"])
    assert max(page.trace("convergence", "best single trial")["y"]) < 720
    assert 888.8 in page.trace("convergence", "on a card that gave a wrong answer")["y"]
    assert "ERROR: this card gave a wrong answer" in page["headline"]
    assert "quarantined: checksums were off" in page["cards"]


@pytest.mark.parametrize(("confirmed", "basis"), [(True, "burst"), (False, "reference")])
def test_cards_are_compared_on_what_they_all_ran(written, confirmed, basis):
    study = search(speeds=(1, 1.004, 0.996, 1, 0.94, 0.85, 1.002, 1), confirmed=confirmed)
    for number in range(1, 60, 8):  # a healthy card that happened to get poor shapes
        set_trial(study, number, Shape(16, 16, 16 + number), 0.01)
    page = written(study)
    assert page.trace(f"cards-{basis}", "slow")["x"] == [4]
    assert page.trace(f"cards-{basis}", "very slow")["y"] == pytest.approx([-15])
    assert "2 cards with remarks: node0:4, node0:5." in page["headline"]


def test_cards_with_no_shape_in_common_are_not_compared(written):
    study = search(speeds=(1, 0.5, 1), confirmed=False)
    for trial in study.trials:
        trial.reference_tflops = None
    page = written(study)
    assert "not compared" in page["cards"]
    assert "slow" not in page["cards"]


def test_the_map_holds_the_best_over_k_at_its_own_m_and_n(written):
    study = search(trials=4, confirmed=False)
    for number, (*sizes, tflops) in enumerate(
        [(64, 32, 16, 5.0), (64, 32, 32, 3.0), (512, 32, 16, 7.0), (64, 96, 16, 9.0)]
    ):
        set_trial(study, number, Shape(*sizes), tflops)
    plot = written(study).plots["map"]
    assert plot["data"][0]["z"] == [pytest.approx([5, 7]), [pytest.approx(9), None]]
    assert plot["layout"]["xaxis"]["ticktext"] == ["64", "512"]
    assert plot["layout"]["yaxis"]["ticktext"] == ["32", "96"]


def test_each_cell_of_a_coarse_map_contains_its_shape(written):
    (cells,) = written(search(trials=300)).plots["map"]["data"]
    texts = [(r, c, t) for r, row in enumerate(cells["hovertext"]) for c, t in enumerate(row) if t]
    assert len(texts) > 100
    for row, column, text in texts:
        m, n = map(int, text.split("x")[:2])
        assert cells["x"][column] <= m <= cells["x"][column + 1]
        assert cells["y"][row] <= n <= cells["y"][row + 1]


def test_a_search_along_one_size_is_drawn_against_it(written):
    study = search(trials=3, confirmed=False)
    for number in range(3):
        set_trial(study, number, Shape(64, 64, 16 << number), 1.0 + number)
    page = written(study)
    assert "Rate by K" in page["map"]
    assert page.trace("map", "trial")["x"] == [16, 32, 64]


def test_the_roofs_are_the_newest_measured_on_the_same_model(written):
    page = written(
        roofline("old", 700.0),
        roofline("new", 750.0),
        roofline("other model", 300.0, model="NVIDIA A100-SXM4-80GB"),
        search(),
    )
    assert "750.0 TFLOP/s, measured on node0:0 in the study new" in page["roofline"]
    roof = page.trace("roofline", "roof")
    assert roof["x"][1] == pytest.approx(750 / 2.95)
    assert roof["y"] == pytest.approx([roof["x"][0] * 2.95, 750, 750])
    assert len(page.trace("roofline", "trial")["x"]) == 60
    m, n, k = studies.WINNER
    (spot,) = page.trace("roofline", "confirmed burst")["x"]
    assert spot == pytest.approx(m * n * k / (m * k + n * k + m * n), rel=1e-4)


def test_another_type_s_roof_is_not_used(written):
    text = written(roofline(tflops=1400.0, dtype="fp8"), search())["roofline"]
    assert "989.4 TFLOP/s, from the datasheet" in text
    assert "2950 GB/s, measured" in text


def test_a_peak_that_the_user_gave_is_not_called_the_datasheet_s(written):
    study = search(confirmed=False)
    study.info = replace(study.info, peak_tflops=800.0)
    text = written(study)["roofline"]
    assert "800.0 TFLOP/s, given with --peak" in text
    assert "3350 GB/s, from the datasheet" in text


def test_an_unknown_device_has_no_roof(written):
    page = written(search(model="Some device"))
    assert "No roof is drawn" in page["roofline"]
    assert {each["mode"] for each in page.plots["roofline"]["data"]} == {"markers"}


def test_many_small_faults_do_not_hide_the_one_that_matters(written):
    study = search()
    for verdict in [Verdict.INFEASIBLE, Verdict.TRANSIENT] * 300:
        add_failure(study, verdict=verdict)
    text = written(add_failure(study, "fell off the bus", Verdict.CARD))["faults"]
    assert "601 faults: 300 infeasible shapes, 300 passed on retry, 1 card quarantined." in text
    assert "The table lists 210" in text
    assert "fell off the bus" in text


def test_hosts_with_different_drivers_are_named(written):
    study = search(speeds=[1] * 9)
    for card in study.cards.values():
        card.device.versions["driver"] = "580.1" if card.device.host == "node0" else "535.2"
    assert "580.1 on node0; 535.2 on node1" in written(study)["versions"]


def test_an_audit_leads_with_its_verdict_and_the_cards_to_look_at(written):
    page = written(audit())
    assert "Not passed 1 fail, 1 untested, 0 warn, 14 pass" in page["headline"]
    assert "expected 17 cards, found 16" in page["headline"]
    assert "fail node0:1 GPU-00000001 13.0% below" in page["attention"]
    assert "untested node0:2 GPU-00000002 it hung" in page["attention"]
    assert "GPU-00000000" not in page["attention"]
    assert page.trace("cards-0", "fail")["y"] == pytest.approx([-13])


def test_an_audit_keeps_unlike_cards_apart(written):
    study = audit()
    for card in study.sections["audit"].cards[8:]:
        card.device = replace(card.device, model="Tesla T4", dtype="fp16")
    page = written(study)
    assert "Tesla T4, fp16" in page["cards-1"]
    assert "node1" not in page["cards-0"] + str(page.plots["cards-0"])


def test_a_roofline_shows_its_roofs_against_the_datasheet(written):
    page = written(roofline(tflops=1400.0, dtype="fp8"))
    assert "2950 GB/s 88.1% of the datasheet's 3350" in page["headline"]
    assert "fp8 1400 TFLOP/s 1394 to 1406 70.7%" in page["compute"]
    assert "row sum 1024 2900 98.3%" in page["operators"]
    assert "16x4096x4096 bf16 40.00 TFLOP/s 15.90 85.3% memory-bound" in page["shapes"]
    assert page.trace("sweep", "copy")["x"][::10] == [1, 1024]


@pytest.mark.parametrize("make", [audit, roofline])
def test_a_run_that_stored_no_result_claims_none(written, make):
    page = written(replace(make(), sections={}, stop_reason="it was interrupted"))
    assert "did not finish: it was interrupted" in page["headline"]


@pytest.mark.parametrize("make", [audit, roofline])
@pytest.mark.parametrize("ending", ["it was complete", "it was interrupted"])
def test_a_partial_result_is_marked(written, make, ending):
    page = written(replace(make(), stop_reason=ending))
    assert ("Cut short" in page["headline"]) == (ending == "it was interrupted")


@pytest.mark.parametrize("make", [search, audit, roofline])
def test_users_text_stays_text(written, make):
    page = written(add_failure(make(AWKWARD, host=AWKWARD, model=AWKWARD), AWKWARD))
    assert "x" not in page.ids
    assert f"Study {AWKWARD}," in page["header"]
    assert page["faults"].count(AWKWARD) == 2
    assert "<" not in page["plots"] + str(page.plots)


@pytest.mark.exhaustive
def test_ten_thousand_trials_are_all_drawn_in_under_ten_megabytes(written):
    page = written(search(trials=10_000, speeds=[1] * 64))
    assert Path("fleetsearch-report.html").stat().st_size < 10e6
    assert len(page.trace("roofline", "trial")["x"]) == 10_000


def test_a_page_that_draws_only_some_trials_says_so(written, monkeypatch):
    monkeypatch.setattr(search_plots, "MOST_POINTS", 20)
    study = search()
    set_trial(study, 7, Shape(4096, 4096, 4096), 888.8)
    page = written(study)
    assert len(page.trace("roofline", "trial")["x"]) == 20
    assert "One trial in 3 is drawn" in page["roofline"]
    assert page.trace("convergence", "best single trial")["y"][-1] == pytest.approx(888.8)


@pytest.mark.parametrize(("error", "borrowed"), [(0.02, True), (0.9, False)])
def test_no_other_report_borrows_an_unreliable_roof(written, error, borrowed):
    measured = roofline()
    roofs = measured.sections["roofline"]
    roofs.device = replace(roofs.device, cache_bytes=2**25)
    roofs.compute["bf16"] = replace(roofs.compute["bf16"], error=error)
    roofs.sweep[-1] = replace(roofs.sweep[-1], gbs=2950 * (1 - error / 2))
    text = written(measured, search())["roofline"]
    assert text.count("measured on node0:0 in the study r") == (2 if borrowed else 0)


def test_a_real_format_1_study_shows_no_measured_clock(h200):
    page = Written(fleetsearch.report("numba1"))
    assert "not measured; NVML's request was 1,980 MHz" in page["headline"]
    assert "of cycles" not in page["headline"] + page["trials"]
    assert fleetsearch.export("numba1").sm_clock_mhz.isna().all()
    assert list(fleetsearch.export("audit1").tflops) == pytest.approx([653.6], abs=0.1)
