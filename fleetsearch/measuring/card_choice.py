"""Which cards supply figures: the median card of a model, and those that match it in speed."""

from collections.abc import Mapping

from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.records.study import Card

MATCHED = 0.015  # the most that matched cards differ by. Two healthy cards may differ by 3%

CardRates = Mapping[str, float]  # of one product, by the cards' UUIDs


def median_card(rates: CardRates, earlier: CardRates | None = None) -> str:
    """The card of the median rate, or the faster of the two in the middle.

    If `rates` will be reported, `earlier` ones must say which of two is the faster. Choosing by the
    rate itself would favour its good luck.
    """
    ordered = sorted(rates.values())
    middle = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    judge = rates if earlier is None else earlier
    return max((card for card in rates if rates[card] in middle), key=lambda c: judge.get(c, 0.0))


def matched_cards(rates: CardRates) -> list[str]:
    """The median card, then the most others that are within MATCHED of it and of each other."""
    median = median_card(rates)
    groups = (
        [card for card, rate in rates.items() if top * (1 - MATCHED) <= rate <= top]
        for top in sorted(rates.values(), reverse=True)
    )
    largest = max((group for group in groups if median in group), key=len)
    return sorted(largest, key=lambda card: card != median)


class CardChoice:
    """The matched cards of each model in a fleet. The others are kept from shared jobs."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._rates: dict[str, CardRates] = {}  # by model
        self._matched: dict[str, list[str]] = {}  # by model

    def is_rated(self, model: str) -> bool:
        return bool(self._rates.get(model))

    def rate(self, model: str, rates: CardRates) -> None:
        self._rates[model] = rates
        self.suppliers(model)

    def suppliers(self, model: str) -> list[Card]:
        """The trusted cards that may supply figures, the median one first.

        Once the matched cards are all gone, the choice is made again among the rest.
        """
        trusted = {card.device.uuid: card for card in self._fleet.trusted(model)}
        if trusted.keys().isdisjoint(self._matched.get(model, ())):
            left = {
                uuid: rate for uuid, rate in self._rates.get(model, {}).items() if uuid in trusted
            }
            if left:
                self._matched[model] = matched_cards(left)
                self._fleet.set_aside([card.device.uuid for card in self._unmatched()])
        return [trusted[uuid] for uuid in self._matched.get(model, trusted) if uuid in trusted]

    def is_matched(self, card: Card) -> bool:
        matched = self._matched.get(card.device.model)
        return matched is None or card.device.uuid in matched

    def notes(self) -> list[str]:
        """What a reader must know of the cards that were passed over for their speed."""
        differences = []
        for card in self._unmatched():
            rates, matched = self._rates[card.device.model], self._matched[card.device.model]
            if (rate := rates.get(card.device.uuid)) and card.trusted:
                differences.append(f"{card.device.name} ({rate / rates[matched[0]] - 1:+.0%})")
        if not differences:
            return []
        passed_over = "these cards of another speed were not used"
        return [f"So that figures can be compared, {passed_over}: {', '.join(differences)}"]

    def _unmatched(self) -> list[Card]:
        return [card for card in self._fleet.in_service() if not self.is_matched(card)]
