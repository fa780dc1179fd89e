"""The steps of advice on one device model: time the present sizes, then screen, choose, confirm."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from fleetsearch.commands.advise import ranking
from fleetsearch.commands.advise.candidates import MOST_CANDIDATES, Neighbours
from fleetsearch.commands.advise.effort import Effort, effort, present_samples
from fleetsearch.commands.advise.launches import Launches
from fleetsearch.commands.advise.records import Advice, Change, SizeAdvice, TimedProduct
from fleetsearch.commands.advise.stopwatch import GemmPair, Replicates, Stopwatch
from fleetsearch.commands.advise.workload import ModelSizes
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.statistics.intervals import known_median

FINALISTS = 4
NOISY_ERROR = 0.1  # above this relative error, the reader is warned
TOGETHER = "together"
_DOING = {
    "screened": "trying near sizes",
    "finalist": "comparing the finalists",
    "confirmed": "measuring the winner afresh",
}


@dataclass
class Adviser:
    """The steps that produce the advice for one device model.

    It fills `advice` in as it goes, so that an interrupted run keeps what it has found.
    """

    advice: Advice
    neighbours: Neighbours
    stopwatch: Stopwatch
    launches: Launches
    explain: Callable[[Measurement], str]
    _effort: Effort = field(init=False)
    _gemms_at: dict[str, list[Gemm]] = field(default_factory=dict)  # by the sizes, in words
    _winning: dict[GemmPair, Replicates] = field(default_factory=dict)  # each winner's last samples

    def run(self) -> None:
        advice = self.advice
        advice.baseline = self.neighbours.divisible()
        for name, size in advice.present.items():
            if advice.baseline[name] != size:
                advice.padded[name] = f"{size} does not divide by the tensor-parallel degree"
        error = self._time_baseline()
        if self._repair():
            error = self._time_baseline()
        if error > NOISY_ERROR:
            advice.notes.append(f"Times are uncertain by {error:.0%}, so gains may be missed.")
        self._effort = effort(self.stopwatch.device.source, len(advice.products), error)
        advice.sizes = [SizeAdvice(name) for name in advice.present]
        for each in list(advice.sizes):
            self._advise_on(each)
        self._advise_on_several()

    # ---- The present sizes ----

    def _gemms(self, change: ModelSizes) -> list[Gemm]:
        sizes = self.advice.baseline | change
        if (key := _words(sizes)) not in self._gemms_at:
            uses = self.neighbours.workload.uses(sizes)
            self._gemms_at[key] = [self.launches.of(use).gemm for use in uses]
        return self._gemms_at[key]

    def _time_baseline(self) -> float:
        """Time the products at the baseline's sizes, and return their median relative error."""
        advice, workload, gemms = self.advice, self.neighbours.workload, self._gemms({})
        samples = present_samples(self.stopwatch.device.source, len(gemms))
        timed = self.stopwatch.alone(gemms, samples, "timing the present sizes")
        products = []
        for use in workload.uses(advice.baseline):
            gemm, repeats, timed_as = self.launches.of(use)
            found = timed.get(gemm)
            products.append(
                TimedProduct(
                    *(use.layer, use.direction, use.times * repeats, use.shape, gemm.layout),
                    seconds=found.seconds if found else None,
                    tflops=found.tflops if found else None,
                    reason=self.explain(found) if found else self.stopwatch.failed[gemm],
                    count=use.count // repeats,
                    timed_as=timed_as,
                    backend=gemm.backend or advice.backend,
                    tokens=use.tokens,
                )
            )
        advice.products, advice.passes = _in_equal_shares(products)
        advice.step_s = sum(each.step_s for each in advice.products) or None
        advice.left_out = list(workload.left_out)
        advice.parameters = workload.parameters(advice.baseline)
        advice.active_parameters = workload.parameters(advice.baseline, active=True)
        advice.recommended = dict(advice.baseline)
        return known_median([each.error for each in timed.values()]) or 0.0

    def _repair(self) -> bool:
        """Move the baseline to the sizes at which most products run. Return whether it moved."""
        advice, before = self.advice, self._gemms({})
        broken = [i for i, each in enumerate(advice.products) if not each.seconds]
        if not broken:
            return False
        changes = self.neighbours.repairs(advice.baseline)
        changes = [c for c in changes if any(self._gemms(c)[i] != before[i] for i in broken)]
        # Only what might mend is timed for all; the other products are checked for the few that do.
        runs = set(before) - {before[i] for i in broken}
        runs |= self._that_run(self._gemms(change)[i] for change in changes for i in broken)
        changes = [c for c in changes if any(self._gemms(c)[i] in runs for i in broken)]
        runs |= self._that_run(gemm for c in changes for gemm in self._gemms(c) if gemm not in runs)
        failures = [(sum(gemm not in runs for gemm in self._gemms(c)), c) for c in changes]
        fewest = min((count for count, _ in failures), default=len(broken))
        if fewest >= len(broken):
            return False
        repair = min((c for n, c in failures if n == fewest), key=self.neighbours.preference)
        for name, size in repair.items():
            after = self._gemms({name: size})
            first = advice.products[next((i for i in broken if after[i] != before[i]), broken[0])]
            advice.padded[name] = f"{first.shape} has no time ({first.reason})"
        advice.baseline |= repair
        return True

    def _that_run(self, gemms: Iterable[Gemm]) -> set[Gemm]:
        return set(self.stopwatch.alone(gemms, 1, "looking for sizes that run"))

    # ---- What a change alters ----

    def _altered(self, change: ModelSizes) -> list[tuple[TimedProduct, GemmPair]]:
        """The products that have a time and that the change alters, before and after it."""
        rows = zip(self.advice.products, self._gemms({}), self._gemms(change), strict=True)
        return [(each, (old, new)) for each, old, new in rows if each.seconds and old != new]

    def _possible(self, change: ModelSizes) -> bool:
        shapes = {after.shape for _, (_, after) in self._altered(change)}
        return bool(shapes) and self.neighbours.can_time(shapes)

    def _interact(self, change: ModelSizes) -> bool:
        """Whether two of its sizes are sides of one product."""
        altered = [{id(each) for each, _ in self._altered({k: v})} for k, v in change.items()]
        return any(one & other for one, other in combinations(altered, 2))

    # ---- Verdicts ----

    def _advise_on(self, size: SizeAdvice) -> None:
        advice, name = self.advice, size.name
        if fixed := self.neighbours.workload.rule(name).fixed:
            size.why = fixed
        elif not self._altered({name: 2 * advice.baseline[name]}):
            size.why = "its products have no time"
        elif changes := self._candidates(name):
            self._decide(size, changes, None)
            self._recommend(self._separate_winners()[:1])
        else:
            size.why = self.neighbours.why_none

    def _candidates(self, name: str) -> list[ModelSizes]:
        others = (size for size in self.neighbours.of(name) if size != self.advice.baseline[name])
        return list(filter(self._possible, ({name: size} for size in others)))[:MOST_CANDIDATES]

    def _advise_on_several(self) -> None:
        """Advise on changing several sizes at once.

        Gains in different products add up. Sizes that are sides of one product may not, so they are
        timed together.
        """
        advice, several = self.advice, SizeAdvice(TOGETHER)
        winners = self._separate_winners()
        standing = winners[0] if winners else None
        if len(winners) > 1:
            standing = self._assess(_merged(winners), self._winning, winners[0].stage)
            several.verdict, several.why = "change", "they gain in different products"
            several.best, several.tried = standing, [standing] if standing else []
            advice.sizes.append(several)
            self._recommend(several.tried)
        won = _merged(self._winners())
        joint = [won, *(won | each for each in self.neighbours.together(advice.baseline | won))]
        joint += self.neighbours.together(advice.baseline)
        joint = [c for i, c in enumerate(joint) if c not in joint[:i] and self._interact(c)]
        if joint := list(filter(self._possible, joint)):
            contest = SizeAdvice(TOGETHER)
            self._decide(contest, joint, standing)
            if contest.best and contest.verdict == "change":
                advice.sizes = [*(each for each in advice.sizes if each is not several), contest]
                self._recommend([contest.best])
            elif not several.best:
                advice.sizes.append(contest)

    def _winners(self) -> list[Change]:
        """The winning changes of single sizes, the greatest gain first."""
        won = [s for s in self.advice.sizes if s.verdict == "change" and s.name != TOGETHER]
        return sorted((s.best for s in won if s.best), key=lambda change: -change.gain)

    def _separate_winners(self) -> list[Change]:
        chosen: list[Change] = []
        for winner in self._winners():
            if not self._interact(_merged([*chosen, winner])):
                chosen.append(winner)
        return chosen

    def _recommend(self, changes: Sequence[Change]) -> None:
        advice = self.advice
        advice.recommended = advice.baseline | _merged(changes)
        advice.sizes.sort(key=lambda s: -s.best.gain if s.best and s.verdict == "change" else 0)

    def _decide(self, size: SizeAdvice, changes: list[ModelSizes], rival: Change | None) -> None:
        """Screen the changes, compare the finalists, confirm the best, and give the verdict.

        To be recommended, the best change must gain, and gain more than `rival` does.
        """
        effort, prefer = self._effort, self.neighbours.preference
        exact = not effort.confirm

        def promising(found: Sequence[Change]) -> list[Change]:
            return [each for each in found if ranking.promising(each, *self._bar(each, rival))]

        screened = self._stage(size, changes, effort.screen, "screened")
        while leaner := self._leaner(size, promising(screened), rival):
            screened += self._stage(size, leaner, effort.screen, "screened")
        found = ranking.shortlist(promising(screened), prefer, FINALISTS)
        if len(found) > 1 and not exact:
            found = self._stage(size, [each.sizes for each in found], effort.playoff, "finalist")
        found = ranking.shortlist(promising(found), prefer, 1)
        if found and not exact:
            clear = ranking.clear(found[0], *self._bar(found[0], rival))
            count = effort.confirm_clear if clear else effort.confirm
            found = self._stage(size, [found[0].sizes], count, "confirmed")
            screened = screened if found else []
        size.best = found[0] if found else None
        if not screened:
            size.why = f"no comparison could be made: {next(iter(size.untimed.values()))}"
        elif size.best and ranking.convincing(size.best, *self._bar(size.best, rival), exact):
            size.verdict, size.why = "change", "it gains more than 1% of the affected time"
        elif size.best:
            size.verdict, size.why = "keep it", "the best gain is within the noise, or under 1%"
        else:
            size.verdict, size.why = "keep it", f"none of {len(screened)} near sizes was faster"

    def _bar(self, change: Change, rival: Change | None) -> tuple[float, float]:
        """What a change must beat: the rival's gain, and the share of time that only it affects."""
        if not rival:
            return 0.0, change.affected
        further = {k: v for k, v in change.sizes.items() if rival.sizes.get(k) != v}
        further_s = sum(each.step_s for each, _ in self._altered(further))
        return rival.gain, further_s / (self.advice.step_s or 1) or change.affected

    def _leaner(
        self, size: SizeAdvice, found: list[Change], rival: Change | None
    ) -> list[ModelSizes]:
        """The leading change without each of its sizes in turn, in case one adds nothing."""
        if not found:
            return []
        sizes = ranking.choose(found, self.neighbours.preference).sizes
        kept = rival.sizes if rival else {}
        fewer = [{k: v for k, v in sizes.items() if k != x} for x in sizes if x not in kept]
        tried = {*size.untimed, *(_words(each.sizes) for each in size.tried)}
        return [c for c in fewer if len(c) > 1 and _words(c) not in tried and self._possible(c)]

    # ---- Timing changes ----

    def _stage(
        self, size: SizeAdvice, changes: Sequence[ModelSizes], count: int, stage: str
    ) -> list[Change]:
        pairs = [pair for change in changes for _, pair in self._altered(change)]
        samples = self.stopwatch.paired(pairs, count, f"{size.name}: {_DOING[stage]}")
        if stage == "confirmed" or not self._effort.confirm:
            self._winning |= samples
        results, failed = [], self.stopwatch.failed
        for change in changes:
            if result := self._assess(change, samples, stage):
                results.append(result)
            else:
                gemms = (gemm for _, pair in self._altered(change) for gemm in reversed(pair))
                size.untimed[_words(change)] = next(failed[g] for g in gemms if g in failed)
        size.tried = [each for each in size.tried if each.sizes not in changes] + results
        size.tried.sort(key=lambda each: -each.gain)
        return results

    def _assess(
        self, change: ModelSizes, samples: Mapping[GemmPair, Replicates], stage: str
    ) -> Change | None:
        advice = self.advice
        timed = [ranking.PairedSamples(each, samples[pair]) for each, pair in self._altered(change)]
        now = self.neighbours.workload.parameters(advice.baseline | change)
        added = now - advice.parameters if now and advice.parameters else None
        return ranking.assess(change, timed, advice.products, added, self.explain, stage)


def _in_equal_shares(products: list[TimedProduct]) -> tuple[list[TimedProduct], dict[int, int]]:
    """Repeat the shorter passes, so that a prefill does not drown a step of decoding."""
    pass_s: Counter[int] = Counter()
    for each in products:
        if each.tokens:
            pass_s[each.tokens] += each.step_s  # type: ignore[assignment]
    passes = {n: round(max(pass_s.values()) / s) if s else 1 for n, s in pass_s.items()}
    return [replace(p, times=p.times * passes.get(p.tokens or 0, 1)) for p in products], passes


def _merged(changes: Sequence[Change]) -> ModelSizes:
    return {name: size for change in changes for name, size in change.sizes.items()}


def _words(change: ModelSizes) -> str:
    return ", ".join(f"{name} {size}" for name, size in sorted(change.items()))
