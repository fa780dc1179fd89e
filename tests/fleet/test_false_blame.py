"""What is the host's or the backend's fault is named as such, and costs no card its good name."""

import errno
import itertools
import os
import time
from typing import ClassVar

import pytest

import fleetsearch
from fleetsearch.backends.nvidia.error_codes import cuda_fault_kind
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.setup import Setup
from fleetsearch.records.study import CardState, Verdict
from fleetsearch.worker import session
from tests.modelled import BACKEND, Modelled

RAISING = f"{__name__}:Raising"
DISK_FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
ERRORS = [
    (DISK_FULL, FaultKind.DISK_FULL),
    (OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)), FaultKind.DISK_FULL),
    (MemoryError(), FaultKind.HOST_MEMORY),
    (OSError(errno.ENOMEM, os.strerror(errno.ENOMEM)), FaultKind.HOST_MEMORY),
    (AttributeError("module 'torch.cuda' has no attribute 'sync'"), FaultKind.PYTHON_ERROR),
    (RuntimeError("shapes do not match"), FaultKind.PYTHON_ERROR),
]


class Raising(Modelled):
    error: ClassVar = None
    when = staticmethod(lambda card, shape: True)

    def prepare(self, shape, layout, seed):
        if self.when(self.index, shape):
            raise self.error
        return super().prepare(shape, layout, seed)


@pytest.fixture
def raising(model, monkeypatch):
    def configure(error, when):
        model()
        monkeypatch.setattr(Raising, "error", error)
        monkeypatch.setattr(Raising, "when", staticmethod(when))

    return configure


def search(**changes):
    grid = {"m": "128:1024:128", "n": 512, "k": 512, "sampler": "grid", "confirm": False}
    return fleetsearch.search(**grid | changes)[0]


def states(study):
    return [card.state for card in sorted(study.cards.values(), key=lambda c: c.device.index)]


@pytest.mark.parametrize(("error", "kind"), ERRORS, ids=repr)
def test_a_card_on_which_nothing_can_run_is_untested(raising, error, kind):
    raising(error, lambda card, shape: card == 1)
    study = search(backend=RAISING, slots=2)
    assert (len(study.measurements), states(study)) == (8, [CardState.READY, CardState.UNTESTED])
    assert {incident.fault.kind for incident in study.incidents} == {kind}
    assert kind in study.cards["GPU-modelled-1"].reason


@pytest.mark.parametrize(("error", "kind"), ERRORS[::2], ids=repr)
def test_what_one_shape_causes_costs_only_that_shape(raising, error, kind):
    raising(error, lambda card, shape: shape.m == 384)
    study = search(backend=RAISING)
    verdict = Verdict.INFEASIBLE if kind == FaultKind.HOST_MEMORY else Verdict.SHAPE
    assert {t.shape.m: t.verdict for t in study.trials if t.verdict} == {384: verdict}
    assert states(study) == [CardState.READY]


def test_a_host_whose_disk_is_often_full_earns_its_card_no_strikes(raising):
    raising(DISK_FULL, lambda card, shape: card == 1 and shape.n == 512 and shape.m % 256)
    study = search(backend=RAISING, slots=2, m="64:9600:64")
    assert CardState.QUARANTINED not in states(study)


def test_a_device_librarys_own_error_still_counts_against_the_card(raising):
    raising(RuntimeError("CUDA error: an illegal memory access"), lambda card, shape: card == 1)
    assert states(search(backend=RAISING, slots=2)) == [CardState.READY, CardState.QUARANTINED]


def test_a_python_error_is_shown_once_with_its_traceback(raising, cli):
    raising(NameError("name 'tile' is not defined"), lambda card, shape: True)
    errors = cli("search", "--backend", RAISING, "--slots", 2, status=1).stderr
    assert errors.count("Traceback (most recent call last):") == 1
    assert "    raise self.error\n" in errors
    assert "'tile' is not defined (test_false_blame.py:" in errors.splitlines()[-1]
    assert "quarantined" not in errors
    with pytest.raises(fleetsearch.RunError) as raised:
        search(backend=RAISING)
    assert "in prepare" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    ("script", "killed", "kind"),
    [
        ("echo 1 > /dev/full", False, FaultKind.DISK_FULL),
        ("echo what: std::bad_alloc >&2; exit 134", False, FaultKind.HOST_MEMORY),
        ("kill -9 $$", True, FaultKind.HOST_MEMORY),
        ("kill -9 $$", False, FaultKind.POISONED),
        ("exit 1", True, FaultKind.POISONED),
    ],
)
def test_a_programs_failure_is_named(monkeypatch, script, killed, kind):
    monkeypatch.setattr(session, "oom_kills", itertools.count(step=int(killed)).__next__)
    opened = session.Session(Setup("command", command=f"bash -c '{script}'"), 0)
    shape = fleetsearch.Shape(8, 8, 8)
    assert opened.run(lambda s: s.open()[0].prepare(shape, "nt", 0).run(1)).kind == kind


@pytest.mark.parametrize("code", [227, 805, 806, 807, 808, 809, 919])
def test_cuda_errors_of_the_set_up(code):
    assert cuda_fault_kind(code) == FaultKind.SETUP


def test_a_lone_cards_wrong_answer_on_one_shape_is_the_shapes(model):
    model(faults=[{"do": "wrong", "m": [384]}])
    study = search(backend=BACKEND)
    assert [incident.verdict for incident in study.incidents] == [Verdict.SHAPE] * 2
    assert (len(study.measurements), states(study)) == (7, [CardState.READY])


class SlowToBuild(Modelled):
    built = frozenset()

    def unbuilt(self, gemms):
        def build():
            time.sleep(200)
            self.built |= set(gemms)

        return None if self.built >= set(gemms) else build


def test_compiling_counts_against_no_trials_deadline(model):
    model()
    before = time.monotonic()
    study = search(backend=f"{__name__}:SlowToBuild", m="128,256", trial_timeout=5)
    assert (len(study.measurements), study.incidents) == (2, [])
    assert time.monotonic() - before > 400
