"""The report and optuna-dashboard in Chromium, on studies from real runs where that matters."""

import os
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import fleetsearch
from tests.commands.audit.fleets import Traits, audit_of
from tests.conftest import ROOT
from tests.inprocess import in_process
from tests.modelled import BACKEND, Model
from tests.reports.studies import AWKWARD, add_failure, audit, roofline, search

FAULTY_M = 384


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    """A search on two modelled cards. One trial crashes once, then passes."""
    folder = tmp_path_factory.mktemp("searched")
    url = f"sqlite:///{folder}/real.db"
    model = Model(
        noise=0.002, faults=[{"do": 700, "m": [FAULTY_M], "times": 1}], folder=str(folder)
    )
    with pytest.MonkeyPatch.context() as patch, in_process():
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
    series = headline.sustained.measurement.series
    assert page.locator("#sustained .scatterlayer .point").count() == 2 * len(series) > 4
    assert page.locator("#sustained .y2title").text_content() == "MHz"


def test_an_exported_search_replays_to_the_same_rates(visit, storage, folder):
    exported = fleetsearch.export("real", storage=storage, out="real.csv")
    fleetsearch.search(backend="replay", table="real.csv", sampler="grid", trials=20, local=True)
    replayed = fleetsearch.export()
    first, again = (f.set_index(["m", "n", "k"]).tflops.to_dict() for f in (exported, replayed))
    assert len(first) == 20
    assert again == pytest.approx(first, rel=1e-12)
    assert set(replayed.device_kind) == {"replay"}
    assert "afresh" not in open_report(visit, fleetsearch.report()).inner_text("body")


@pytest.mark.exhaustive
def test_the_dashboard_shows_a_trial_s_card_clock_and_fault(visit, storage, dashboard):
    study = fleetsearch.load_study("real", storage)
    trial = next(each for each in study.trials if "CUDA error 700" in each.fault)
    page = visit(f"{dashboard}dashboard/studies/1", dashboard)
    page.locator(".scatterlayer .point").nth(19).wait_for()
    page.locator(".ytitle", has_text="TFLOP/s").first.wait_for(timeout=20_000)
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


def layout(page, plot):
    script = "each => ({y: each._fullLayout.yaxis.range, z: [each._fullData[0].zmin]})"
    return page.eval_on_selector(f"[data-plot={plot}]", script)


def test_a_real_gpu_s_convergence_fills_its_axis_and_its_map_does_not_colour_noise(visit, h200):
    study = fleetsearch.load_study("numba1")
    best = max(each.tflops for each in study.measurements)
    page = open_report(visit, fleetsearch.report(study))
    low, high = layout(page, "convergence")["y"]
    assert 0.85 * best < low < best < high < 1.05 * best
    assert page.locator("#convergence .scatterlayer .point").count() == len(study.trials)
    assert layout(page, "map")["z"][0] <= 0.8 * best


def test_a_roofline_shows_which_products_are_memory_bound(visit, folder):
    study = roofline()
    found = study.sections["roofline"]
    found.shapes.append(
        replace(found.shapes[0], measurement=found.compute["bf16"], roof_tflops=700)
    )
    found.compute["fp8"] = replace(found.compute["bf16"], dtype="fp8", error=0.9)
    page = open_report(visit, fleetsearch.report(study))
    text = page.inner_text("#roofs")
    assert "In bf16, a product is memory-bound below 254 operations a byte.\n" in text
    assert "2MNK operations" in text
    assert "In fp8, a product is memory-bound below 254 operations a byte. unreliable: 90%" in text
    assert "can pass 100%" in page.inner_text("#shapes")
    page.locator("#roofs .scatterlayer .trace").nth(3).locator(".point").hover(force=True)
    hover = page.locator("#roofs .hovertext").text_content()
    assert hover == "16x4096x4096: 15.9 operations a byte, 40.00 TFLOP/s"


def test_a_roofline_that_timed_no_product_still_draws_typical_ones(visit, h200):
    page = open_report(visit, fleetsearch.report("roof"))
    assert page.locator("#roofs .textpoint").all_text_contents()[:2] == ["M=1", "M=16"]
    assert "memory-bound (not timed)" in page.locator("#roofs .legend").text_content()


def test_failing_shapes_are_counted_listed_once_and_mapped(visit, model):
    model(faults=[{"do": 700, "m": [FAULTY_M]}, {"do": 700, "card": [2]}])
    sizes = {"m": "128:640:128", "n": "128:512:128", "k": "256:768:256", "sampler": "grid"}
    fleetsearch.search(**sizes, backend=BACKEND, slots=3)
    page = open_report(visit, fleetsearch.report())
    assert page.inner_text("#failing h2") == "12 failing shapes, on 2 cards; 1 card quarantined"
    assert "M = 384" in page.inner_text("#failing .banner")
    assert len(set(page.locator("#failing td.whole").all_inner_texts())) == 12
    assert page.locator("#failing td.whole").count() == 12
    assert "12 failing shapes, 1 card quarantined" in page.inner_text("#faults p")
    assert "384" in page.locator("#map .xtick").all_text_contents()
    assert page.locator("#map .scatterlayer .point").count() == 12


@pytest.mark.parametrize("visit", ["phone"], indirect=True)
@pytest.mark.parametrize("make", [search, audit, roofline])
def test_a_phone_shows_every_column_and_a_swipe_over_a_plot_scrolls(visit, folder, make):
    page = open_report(visit, fleetsearch.report(add_failure(make())))
    script = "all => all.map(each => each.getBoundingClientRect().right)"
    assert max(page.eval_on_selector_all("td", script)) <= 390
    plot = page.locator("[data-plot]").first
    plot.evaluate("each => each.scrollIntoView({block: 'center'})")
    state = "each => [scrollY, ...each._fullLayout.xaxis.range, ...each._fullLayout.yaxis.range]"
    (top, *ranges), box = plot.evaluate(state), plot.bounding_box()
    touches, x, y = page.context.new_cdp_session(page), 150, box["y"] + box["height"] / 2 + 50
    for kind, step in ("touchStart", 0), *(("touchMove", i) for i in range(1, 6)):
        point = {"x": x + 4 * step, "y": y - 20 * step}
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert plot.evaluate(state)[1:] == ranges
    page.wait_for_function(f"() => scrollY > {top}", timeout=20_000)


def test_an_audit_names_a_missing_card_in_its_verdict_and_gives_a_failed_one_a_page(visit, folder):
    options = {"storage": "sqlite:///fleetsearch.db", "time": 9}
    audit_of([Traits()] * 4, name="before", **options)
    history = {"serial": "1652222014", "vbios": "96.00.99", "power_limit_w": 700.0}
    slow = Traits(slow=[[5, 99, 0.5]], history=history)
    found = audit_of([Traits(), slow, Traits()], baseline="before", **options)
    page = open_report(visit, fleetsearch.report())
    assert found.missing[0].device.uuid in page.inner_text("#headline .figure")
    assert page.locator("#attention td.prose div").all_inner_texts() == found.cards[1].reasons
    for text in "1652222014", "96.00.99", "700 W", found.cards[1].reproduce:
        assert text in page.inner_text("#card-0")
    legend = page.locator("#card-0 .legend").text_content()
    assert "like cards that passed" in legend
    assert "this card" in legend
