"""The report and optuna-dashboard in Chromium, on studies from real runs where that matters."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fleetsearch
from tests.conftest import ROOT
from tests.modelled import BACKEND, Model
from tests.report.studies import AWKWARD, add_failure, audit, search

FAULTY_M = 384


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    """A search through Ray on two modelled cards. One trial crashes once, then passes."""
    folder = tmp_path_factory.mktemp("searched")
    url = f"sqlite:///{folder}/real.db"
    model = Model(
        noise=0.002, faults=[{"do": 700, "m": [FAULTY_M], "times": 1}], folder=str(folder)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        for name, value in model.environment().items():
            patch.setenv(name, value)
        sizes = {"m": "128:640:128", "n": "192:576:128", "k": 4096, "sampler": "grid"}
        fleetsearch.search(**sizes, backend=BACKEND, local=True, slots=2, study="real", storage=url)
    return url


@pytest.fixture
def dashboard(storage):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    program = Path(sys.executable).with_name("optuna-dashboard")
    with subprocess.Popen([program, storage, "--port", str(address[1]), "--quiet"]) as server:
        try:
            while not listening(address):
                assert server.poll() is None
                time.sleep(0.2)
            yield "http://{}:{}/".format(*address)
        finally:
            server.kill()


def listening(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0


def open_report(visit, path):
    page = visit(path.resolve().as_uri())
    page.wait_for_selector("body[data-drawn]")
    return page


def overflow_px(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def test_a_real_search_is_drawn(visit, storage, folder):
    page = open_report(visit, fleetsearch.report("real", storage=storage))
    headline = fleetsearch.load_study("real", storage).headline
    shown = [float(text.split()[0]) for text in page.locator(".big").all_inner_texts()]
    assert shown == pytest.approx([headline.burst.tflops, headline.sustained.tflops], abs=0.006)
    for plot in "convergence", "roofline":
        assert page.locator(f"#{plot} .scatterlayer .trace").first.locator(".point").count() == 20
    assert page.locator("#map .heatmaplayer image").is_visible()
    assert page.locator("#cards .scatterlayer .point").count() == len(headline.cards)
    assert "CUDA error 700" in page.inner_text("#faults")


def test_an_exported_search_replays_to_the_same_rates(storage, folder):
    exported = fleetsearch.export("real", storage=storage, out="real.csv")
    fleetsearch.search(backend="replay", table="real.csv", sampler="grid", trials=20, local=True)
    replayed = fleetsearch.export()
    first, again = (f.set_index(["m", "n", "k"]).tflops.to_dict() for f in (exported, replayed))
    assert len(first) == 20
    assert again == pytest.approx(first, rel=1e-12)
    assert set(replayed.device_kind) == {"replay"}


def test_the_dashboard_shows_a_trial_s_card_clock_and_fault(visit, storage, dashboard):
    study = fleetsearch.load_study("real", storage)
    trial = next(each for each in study.trials if "CUDA error 700" in each.fault)
    page = visit(f"{dashboard}dashboard/studies/1", dashboard)
    page.locator(".scatterlayer .point").nth(19).wait_for()
    page.goto(f"{page.url}/trials?numbers={trial.number}")
    page.get_by_text("sm_clock_mhz").wait_for()
    text = page.inner_text("body")
    assert f"card {study.cards[trial.measurement.card].device}" in text
    assert f"sm_clock_mhz {trial.measurement.reading.sm_clock_mhz:.0f}" in text
    assert f"fault {trial.fault}" in text


@pytest.mark.parametrize("make", [search, audit])
def test_users_text_stays_text_in_the_plots(visit, folder, make):
    host = "<b>&lt;%{y}</b>"
    page = open_report(visit, fleetsearch.report(add_failure(make(AWKWARD, host=host), AWKWARD)))
    assert page.title().startswith(AWKWARD)
    assert page.locator("#x").count() == 0
    cards = page.locator("[data-plot^=cards]").first
    assert cards.locator(".xtick text").first.text_content() == f"{host}0:0"
    cards.locator(".scatterlayer .point").first.hover(force=True)
    assert cards.locator(".hovertext").text_content().startswith(f"{host}0:0 (GPU-")


def test_the_page_fits_a_phone_and_paper(visit, folder):
    study = add_failure(search("long" * 100, host="h" * 200), "x" * 5000)
    page = open_report(visit, fleetsearch.report(study))
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.add_style_tag(content="body { width: 690px }")  # A4, less the margins
    widths = page.eval_on_selector_all(
        "table, svg.main-svg", "all => all.map(each => each.getBoundingClientRect().width)"
    )
    assert 600 < min(widths) <= max(widths) <= 690
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    page.wait_for_selector("body[data-drawn]")
    assert overflow_px(page) == 0
