"""Products that are timed in turns on one card, and what became of each."""

from dataclasses import dataclass, field

from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.study import Card
from fleetsearch.worker.work import BURST, Method


@dataclass(eq=False)
class Turns:
    model: str  # of the cards that may run it
    gemms: tuple[Gemm, ...]
    rounds: int
    method: Method = BURST
    only_on: Card | None = None  # None: on any one of the model's like cards

    card: Card | None = None  # where it ran
    samples: dict[Gemm, list[Measurement]] = field(default_factory=dict)  # one a round
    refused: dict[Gemm, str] = field(default_factory=dict)
    unlike: bool = False  # it ran on a card whose speed is not that of the others'

    @property
    def doubted(self) -> bool:
        return bool(self.samples and self.card and self.card.wrong_answers)

    def outcome(self, gemm: Gemm) -> list[Measurement] | str:
        """The samples, or why there are none that can be believed."""
        if gemm in self.refused:
            return self.refused[gemm]
        if self.card and self.doubted:
            return f"withheld: {self.card.device.name} gave a wrong answer"
        if self.card and self.unlike:
            return f"withheld: it ran only on {self.card.device.name}, whose speed differs"
        return self.samples.get(gemm) or "interrupted"

    def believed(self) -> dict[Gemm, list[Measurement]]:
        outcomes = {gemm: self.outcome(gemm) for gemm in self.gemms}
        return {gemm: each for gemm, each in outcomes.items() if not isinstance(each, str)}
