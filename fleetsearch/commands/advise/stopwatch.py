"""Timing a workload's products on the cards of one model: alone, or beside their changes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice

from fleetsearch.hardware.figures import flags
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.turns import Turns
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, Measurement, combine
from fleetsearch.statistics.turns import in_turns

CHANGES_PER_BASELINE = (
    10  # changes timed beside one sample of the present product, so that it is never stale
)
GemmPair = tuple[Gemm, Gemm]  # before and after
Replicates = dict[int, tuple[Measurement, Measurement]]


@dataclass
class Stopwatch:
    """Times products on the cards of one model, and remembers those that failed."""

    bench: Bench
    device: Device
    all_turns: list[Turns] = field(default_factory=list)  # all so far
    failed: dict[Gemm, str] = field(default_factory=dict)

    @property
    def doubted(self) -> bool:
        return any(turns.doubted for turns in self.all_turns)

    def flags(self) -> list[str]:
        """The texts of the warnings on any of the samples."""
        samples = (s for turns in self.all_turns for each in turns.samples.values() for s in each)
        texts = (text for each in samples for text in flags(each, self.device).values())
        return list(dict.fromkeys(texts))

    def alone(self, gemms: Iterable[Gemm], rounds: int, doing: str) -> dict[Gemm, Measurement]:
        """Time the products on one card, so that their times add up. Return those that ran."""
        turns = Turns(self.device.model, tuple(dict.fromkeys(gemms)), rounds)
        self._run([turns], doing)
        return {gemm: combine(samples) for gemm, samples in turns.believed().items()}

    def paired(
        self, pairs: Iterable[GemmPair], replicates: int, doing: str
    ) -> Mapping[GemmPair, Replicates]:
        """The samples of each pair. The two sides of each are from one card."""
        changes: defaultdict[Gemm, list[Gemm]] = defaultdict(list)
        for before, after in dict.fromkeys(pairs):
            changes[before].append(after)
        plan = []
        for before, afters in changes.items():
            for start in range(0, len(afters), CHANGES_PER_BASELINE):
                rivals = (before, *afters[start : start + CHANGES_PER_BASELINE])
                order = in_turns(rivals, replicates)
                for replicate in range(replicates):
                    turns = Turns(self.device.model, tuple(islice(order, len(rivals))), 1)
                    plan.append((replicate, before, turns))
        plan.sort(key=lambda each: each[0])  # a replicate's products meet the same conditions
        self._run([turns for _, _, turns in plan], doing)
        samples: defaultdict[GemmPair, Replicates] = defaultdict(dict)
        for replicate, before, turns in plan:
            believed = turns.believed()
            for after in believed if before in believed else ():
                samples[before, after][replicate] = believed[before][0], believed[after][0]
        return samples

    def _run(self, all_turns: list[Turns], doing: str) -> None:
        self.all_turns += all_turns
        self.bench.run(all_turns, doing)
        for turns in all_turns:
            self.failed |= {gemm: why for gemm in turns.gemms if (why := turns.why_none(gemm))}
