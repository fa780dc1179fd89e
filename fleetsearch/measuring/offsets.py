"""Correcting rates for which card ran them, and when, by re-timing one reference shape."""

from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median

from fleetsearch.records.results import Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Study, Trial

TOP = 10
EVERY_TRIALS = 25
LEAST_GAP_S, MOST_GAP_S = 2.0, 30.0


class Offsets:
    """Each card's rate on the reference shape, and when it is due to run that again."""

    def __init__(self, past: Sequence[Trial]) -> None:
        self.anchor = next((t.reference_tflops for t in past if t.reference_tflops), None)
        self._recent: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=3))
        self._since: dict[str, tuple[float, int]] = {}  # when last asked for, and trials after

    def due(self, card: str, now_s: float) -> bool:
        """Count a trial of the card's, and return whether it should run the reference now."""
        asked_s, trials = self._since.get(card, (-MOST_GAP_S, EVERY_TRIALS))
        gap_s = now_s - asked_s
        due = trials >= 2 and gap_s >= (LEAST_GAP_S if trials >= EVERY_TRIALS else MOST_GAP_S)
        self._since[card] = (now_s, 0) if due else (asked_s, trials + 1)
        return due

    def record(self, card: str, tflops: float) -> None:
        self.anchor = self.anchor or tflops
        self._recent[card].append(tflops)

    def current(self, card: str) -> float | None:
        return median(self._recent[card]) if self._recent[card] else None

    def score(self, trial: Trial, fallback_tflops: float | None = None) -> float | None:
        """The rate that the first card would have given at the start."""
        if not trial.measurement:
            return None
        reference = trial.reference_tflops or fallback_tflops
        factor = self.anchor / reference if self.anchor and reference else 1.0
        return trial.measurement.tflops * factor

    def scores(self, trials: Sequence[Trial]) -> dict[Shape, float]:
        """Each shape's score, best first. An early trial uses its card's first reference."""
        known = {card: recent[0] for card, recent in self._recent.items() if recent}
        scores = {}
        for trial in reversed(trials):
            if measured := trial.measurement:
                if trial.reference_tflops:
                    known[measured.card] = trial.reference_tflops
                scores[trial.shape] = self.score(trial, known.get(measured.card)) or 0.0
        return dict(sorted(scores.items(), key=lambda item: -item[1]))


def current_trials(study: Study) -> list[Measurement]:
    """The trials that ran with the same driver and libraries as their card's latest trial."""
    latest = {each.card: study.versions_of(each) for each in study.measurements}
    return [each for each in study.measurements if study.was_measured_with(each, latest[each.card])]


def top_trials(study: Study) -> list[Measurement]:
    """The best current trials of the trusted cards, ranked after correcting for card and drift."""
    current = current_trials(study)
    trusted = {each.shape: each for each in current if study.trusts(each.card)}
    ranked = Offsets(study.trials).scores(study.trials)
    return [trusted[shape] for shape in ranked if shape in trusted][:TOP]
