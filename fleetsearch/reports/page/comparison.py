"""A search's cards side by side. Trials differ in shape, so only what every card ran counts."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median

from fleetsearch.commands.audit.verdicts.peers import standings
from fleetsearch.hardware.figures import flags
from fleetsearch.records.audit import Grade
from fleetsearch.records.flags import Flag
from fleetsearch.records.study import Card, CardState, Study
from fleetsearch.reports.page.fleet_plots import Mark
from fleetsearch.reports.trials import device_of, timing

SERIES = {"pass": "card", "warn": "slow", "fail": "very slow"}


@dataclass(frozen=True)
class CardComparison:
    """The cards' rates on one product that they all ran."""

    name: str
    basis: str
    tflops: dict[str, float]  # by UUID
    marks: dict[str, Mark]  # empty for a card on its own


@dataclass(frozen=True)
class CardRow:
    """One card's line in the report's table."""

    uuid: str
    card: Card
    trials: int
    remarks: list[tuple[Grade, str]]


def comparisons(study: Study) -> list[CardComparison]:
    """The winners as every card ran them at once, or failing that the reference shape."""
    winners = defaultdict(list)
    for each in study.headline.cards if study.headline else ():
        winners[timing(study, each)].append(each)
    found = []
    for name, runs in winners.items():
        basis = f"{runs[0].shape} ({runs[0].backend}), {study.info.source.repeated} for each card."
        found.append(_compare(study, name, basis, {each.card: each.tflops for each in runs}))
    references = defaultdict(list)
    for trial in study.trials:
        if trial.measurement and trial.reference_tflops:
            references[trial.measurement.card].append(trial.reference_tflops)
    if references and not found:
        basis = f"each card's median on {study.info.reference}, which it re-timed as it searched."
        medians = {card: median(rates) for card, rates in references.items()}
        found.append(_compare(study, "reference", basis, medians))
    return found


def _compare(study: Study, name: str, basis: str, tflops: dict[str, float]) -> CardComparison:
    judged = standings({uuid: [each] for uuid, each in tflops.items()}) if len(tflops) > 1 else {}
    marks = {
        uuid: Mark(device_of(study, uuid), each.share, each.grade, SERIES[each.grade])
        for uuid, each in judged.items()
    }
    return CardComparison(name, basis, tflops, marks)


def card_rows(study: Study, compared: list[CardComparison]) -> list[CardRow]:
    trials = Counter(each.card for each in study.measurements)
    cards = sorted(
        study.cards.items(), key=lambda item: (item[1].device.host, item[1].device.index)
    )
    return [
        CardRow(uuid, card, trials[uuid], _remarks(study, uuid, card, compared))
        for uuid, card in cards
    ]


def _remarks(
    study: Study, uuid: str, card: Card, compared: list[CardComparison]
) -> list[tuple[Grade, str]]:
    remarks: list[tuple[Grade, str]] = []
    if card.state != CardState.READY and card.reason:
        grade: Grade = "fail" if card.state == CardState.QUARANTINED else "untested"
        remarks.append((grade, f"{card.state}: {card.reason}"))
    if not card.trusted:
        remarks.append(("fail", f"wrong answers: {card.wrong_answers}"))
    for each in compared:
        if (mark := each.marks.get(uuid)) and mark.grade != "pass":
            remarks.append((mark.grade, f"{mark.series} ({each.name})"))
    for measured in study.headline.cards if study.headline else ():
        if measured.card == uuid:
            remarks += [
                ("fail" if flag.is_error else "warn", text)
                for flag, text in flags(measured, card.device).items()
                if flag != Flag.NOT_CHECKED  # true of all cards, and said in the headline
            ]
    return list(dict.fromkeys(remarks))
