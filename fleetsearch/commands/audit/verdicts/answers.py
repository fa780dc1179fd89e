"""Answers: the output's bits, compared between repeats and between like cards."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fleetsearch.commands.audit.verdicts.evidence import (
    Reason,
    Standards,
    grouped,
    most,
    own_faults,
)
from fleetsearch.records.audit import CardAudit, Output
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.shape import Shape


def answers(cards: Sequence[CardAudit], standards: Standards) -> Iterator[Reason]:
    """Findings on the answers of like cards."""
    wrong = {
        card: faults[0]
        for card in cards
        if (faults := [i for i in own_faults(card) if i.fault.kind == FaultKind.WRONG_ANSWER])
    }
    for card, first in wrong.items():
        text = f"it gave a wrong answer at {first.shape or 'the copy'}: {first.fault.message}"
        if len(wrong) == len(cards) > 1:
            text += "; so did every like card, so suspect the software first"
        yield Reason(card, "wrong_answer", "fail", text)
    others = [card for card in cards if card not in wrong]
    for card in others:
        if card.windows and not card.answers_checked:
            yield Reason(card, "answers_not_checked", "pass", "answers not checked")
    yield from _between_repeats(others)
    votes = [(card, each) for card in others if not card.changed_outputs for each in card.outputs]
    earlier = [each for card in standards.earlier(cards[0].device) for each in card.outputs]
    for shape, cast in grouped(votes, lambda vote: vote[1].shape).items():
        before = [each for each in earlier if each.shape == shape]
        yield from _between_cards(shape, cast, before, standards)


def _between_repeats(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    steady = Counter(each.shape for card in cards for each in card.outputs)
    changes = [(card, each) for card in cards for each in card.changed_outputs]
    for shape, varied in grouped(changes, lambda change: change[1].shape).items():
        for card, each in varied:
            text = f"its output bits changed in {each.odd} of {each.repeats} repeats of {shape}"
            if most(len(varied), len(varied) + steady[shape]):
                why = "as on most like cards, so the kernel's sums may have no fixed order"
                yield Reason(card, "bits_changed", "untested", f"{text}, {why}")
            else:
                yield Reason(card, "bits_changed", "fail", text)


def _between_cards(
    shape: Shape, votes: list[tuple[CardAudit, Output]], earlier: list[Output], standards: Standards
) -> Iterator[Reason]:
    """Findings on one shape's output bits. Faults do not agree by chance, so most are right."""
    everyone = [*(output for _, output in votes), *earlier]
    support = Counter(output.digest for output in everyone)
    rivals = {
        recipe: sorted({each.digest for each in same}, key=support.__getitem__, reverse=True)[:2]
        for recipe, same in grouped(everyone, lambda output: output.recipe).items()
    }
    hosts = grouped(votes, lambda vote: vote[0].device.host)
    for card, output in votes:
        best, *others = rivals[output.recipe]
        text = f"its output bits at {shape} differ from"
        if not others:
            if support[best] == 1 and any(each is not card for each, _ in votes):
                why = "those of like cards, which ran another kernel or other versions"
                yield Reason(card, "bits_differ", "warn", f"{text} {why}")
        elif support[best] == support[others[0]] == support[output.digest]:
            if _contradicts(output, standards.own_past(card.device)):
                yield Reason(card, "bits_differ", "fail", f"{text} its own in the baseline")
            else:
                why = "and no majority says which is right: audit it beside a third card"
                yield Reason(card, "bits_differ", "untested", f"{text} a like card's, {why}")
        elif support[output.digest] < support[best]:
            neighbours = [each.digest for _, each in hosts[card.device.host]]
            text = f"{text} those of {support[best]} like cards"
            if len(neighbours) > 1 and len(set(neighbours)) == 1:
                why = "but are the same across its host, so suspect the software first"
                yield Reason(card, "bits_differ", "untested", f"{text}, {why}")
            else:
                yield Reason(card, "bits_differ", "fail", text)


def _contradicts(output: Output, past: CardAudit | None) -> bool:
    return any(
        (each.shape, each.recipe) == (output.shape, output.recipe) and each.digest != output.digest
        for each in (past.outputs if past else ())
    )
