"""The jobs that load a card and copy its memory, on a modelled card with real output bits."""

import pytest

from fleetsearch.records.faults import FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Shape
from fleetsearch.worker.bandwidth import transfer
from fleetsearch.worker.load import MOST_DIGESTS, load
from fleetsearch.worker.session import Session
from tests.commands.audit.fleets import BACKEND, Audited, AuditedProduct, Traits, installed

GEMM = Gemm(Shape(32, 32, 32))


def run(work, **traits):
    with installed([Traits(**traits)]):
        return Session(Setup(BACKEND), 0).run(work)


def loaded(seconds, peak=None, **traits):
    return run(lambda session: load(session, GEMM, seconds, peak), **traits)


@pytest.mark.parametrize(("seconds", "windows", "lead_in"), [(0.02, 2, 0), (1, 20, 4), (3, 60, 6)])
def test_a_load_lasts_as_long_as_asked_and_compares_every_windows_bits(seconds, windows, lead_in):
    result = loaded(seconds)
    assert sum(each.total_s for each in result.windows) == pytest.approx(seconds, rel=0.01)
    assert (len(result.windows), result.lead_in) == (windows, lead_in)
    assert (result.measurement.samples, result.sets) == (windows - lead_in, 1)
    assert list(result.digests.values()) == [windows + 1]


def test_with_no_seconds_the_product_is_only_sampled():
    result = loaded(0, health={"ecc_corrected": 2})
    assert (len(result.windows), result.digests) == (1, {})
    assert result.measurement.health.ecc_corrected == 2


def test_changed_bits_are_counted_apart_and_a_wrong_answer_among_them_is_a_fault():
    assert list(loaded(1, flip=[5, 0], flip_runs=[3, 9]).digests.values()) == [19, 2]
    assert loaded(1, nan_runs=[7]).kind == FaultKind.WRONG_ANSWER
    assert loaded(1, idle_runs=[7]).kind == FaultKind.WRONG_ANSWER


def test_bits_that_never_repeat_fill_no_memory(monkeypatch):
    multiply, runs = AuditedProduct.run, iter(range(1000))

    def flip_another(product, count):
        product.card.traits.flip = [next(runs), 0]
        return multiply(product, count)

    monkeypatch.setattr(AuditedProduct, "run", flip_another)
    digests = loaded(1).digests
    assert (len(digests), sum(digests.values())) == (MOST_DIGESTS, 21)


def test_a_load_races_no_kernels_and_later_jobs_do_again(monkeypatch):
    prepare, raced = Audited.prepare, []

    def note(backend, *product):
        raced.append(backend.autotune)
        return prepare(backend, *product)

    monkeypatch.setattr(Audited, "prepare", note)
    run(lambda session: (load(session, GEMM, 0.1), session.timer(GEMM).product))
    assert raced == [False, True]


def test_a_load_far_above_the_peak_is_a_fault():
    tflops = loaded(0.1).measurement.tflops
    assert loaded(0.1, peak=tflops / 1.4).measurement.tflops == tflops
    assert "impossible" in loaded(0.1, peak=tflops / 1.6).message


def test_a_copys_rate_is_its_bytes_over_its_time_and_a_wrong_copy_is_a_fault():
    def copy(session):
        return transfer(session, "copy", 2**20, 0.01)

    result = run(copy, bandwidth=0.5)
    assert (result.operator, result.bytes_moved) == ("copy", 2**23)
    assert result.gbs == pytest.approx(500)
    assert run(copy, wrong_copy=True).kind == FaultKind.WRONG_ANSWER
