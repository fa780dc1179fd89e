"""Running an audit: every card does the same work at the same time, step after step."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fleetsearch.commands.audit.card_log import CardLog
from fleetsearch.commands.audit.verdicts.evidence import Reason, Standards, grouped
from fleetsearch.commands.audit.verdicts.judge import in_doubt, judge
from fleetsearch.fleet.jobs import Job
from fleetsearch.hardware.workloads import COPY_BYTES, streaming_bytes
from fleetsearch.measuring.bench import Bench
from fleetsearch.records.audit import Audit, CardAudit
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Verdict
from fleetsearch.worker import card_tests
from fleetsearch.worker.bandwidth import transfer
from fleetsearch.worker.load import load
from fleetsearch.worker.session import Session

LOAD_S, QUICK_LOAD_S = 9.0, 1.5  # a third warms the cards up, and the rest is two rounds
ROUNDS, EXTRA_ROUNDS = 2, 2
ROUND_S = LOAD_S / (1 + ROUNDS)
# Cards cool between rounds, so a burn-in's are longer, but a hang is still noticed soon.
BURN_IN_ROUNDS, LONGEST_ROUND_S = 32, 15.0
COPY_S = 0.1
CARD_TEST_S = 60.0  # half a deadline: the SM test may have kernels to compile
THE_COPY = "the copy"


class Inspection:
    """`on_step` is called as the work goes on, while the cards are busy."""

    def __init__(
        self, bench: Bench, standards: Standards, draft: Audit, load_s: float | None, quick: bool
    ) -> None:
        self.bench, self.fleet = bench, bench.fleet
        self.standards, self.asked_s, self.quick = standards, load_s, quick
        self.on_step: Callable[[], None] = lambda: None
        self._draft = replace(draft, backend=self.fleet.setup.backend, shapes={})
        self._logs: dict[str, CardLog] = {}  # by UUID
        self._copy_elements: dict[str, int] = {}  # by model
        self.known: list[Reason] = []  # findings that no card's record shows
        self._results = self._told = 0
        self._began_s = time.monotonic()

    def run(self, cards: Sequence[Card], choose: Callable[[Device], list[Shape]]) -> None:
        self._began_s, self._draft.started = time.monotonic(), time.time()
        for model, like in grouped((card.device for card in cards), lambda d: d.model).items():
            # Not the smallest: a card whose memory is taken must not shrink everyone's work.
            usual = sorted(like, key=lambda device: device.memory_bytes or 0)[len(like) // 2]
            self._draft.shapes[model] = shapes = list(choose(usual))
            self._copy_elements[model] = streaming_bytes(usual) // COPY_BYTES
            self._logs |= {device.uuid: CardLog(device, len(shapes)) for device in like}
        can = cards[0].device.can
        if not can.self_timed:
            self._draft.load_s = self.asked_s or (QUICK_LOAD_S if self.quick else LOAD_S)
        # First, since a load ends the service of a broken card, whose serial number is wanted.
        self._test("history", "the card's history", card_tests.history)
        if load_s := self._draft.load_s:
            self._keep_loaded(load_s)
        else:
            self._repeat((self.asked_s or 0) if can.runs_apart else 0)
        self._test_the_rest()

    def _keep_loaded(self, load_s: float) -> None:
        short_s = min(load_s / (1 + ROUNDS), ROUND_S)
        self._load("warming up", short_s, warm=False)
        left_s = load_s - short_s
        longest_s = min(max(left_s / BURN_IN_ROUNDS, ROUND_S), LONGEST_ROUND_S)
        count = max(ROUNDS, math.ceil(left_s / longest_s))
        for number in range(1, count + 1):
            self._round(f"measurement {number} of {count}", left_s / count)
        self._confirm(short_s)

    def _repeat(self, seconds: float) -> None:
        """A program keeps no load up, so a burn-in runs it again and again."""
        number = 0
        while number < ROUNDS or (self._active() and self._now_s() < seconds):
            number += 1
            self._round(f"measurement {number}", 0.0)
        self._confirm(0.0)

    def _confirm(self, seconds: float) -> None:
        if in_doubt([log.record() for log in self._active()], self._draft, self.standards):
            for _ in range(EXTRA_ROUNDS):
                self._round("measuring again to confirm", seconds)

    def _test_the_rest(self) -> None:
        """The SMs while they are hot. The memory last, as the driver scrubs it afterwards."""
        sms, link = card_tests.sms, card_tests.host_link
        if self.quick:
            sms, link = partial(sms, seconds=0.2, every_type=False), partial(link, seconds=0.1)
        self._test("sm_test", "the SM test", sms)
        self._test("link_test", "the host link test", link)
        if not self.quick:
            self._test("memory_test", "the memory test", card_tests.memory)
        self._test("history_after", "the card's counters", card_tests.history)
        last_looks = [self._job(log, "the health check", Session.health) for log in self._active()]
        self._together(last_looks, CardLog.add_health)

    # ---- Steps ----

    def _test(self, field: str, name: str, task: Callable[[Session], Any]) -> None:
        self.fleet.watcher.status(name)
        jobs = [self._job(log, name, task, CARD_TEST_S) for log in self._active()]
        self._together(
            jobs, lambda log, result: log.tests.update({field: result}), may_decline=True
        )

    def _round(self, doing: str, seconds: float) -> None:
        start_s = self._now_s()
        self._load(doing, seconds, warm=True)
        copy = partial(transfer, name="copy", seconds=min(COPY_S, seconds))
        jobs = [
            self._job(log, THE_COPY, partial(copy, elements=elements), COPY_S + 5)
            for log in self._active()
            if seconds and (elements := self._copy_elements.get(log.device.model))
        ]
        self._together(jobs, lambda log, copied: setattr(log, "round_gbs", copied and copied.gbs))
        for log in self._active():
            log.end_round(start_s, self._now_s())

    def _load(self, doing: str, seconds: float, *, warm: bool) -> None:
        self.fleet.watcher.status(doing)
        jobs = []
        for log in self._active():
            shapes = self._draft.shapes[log.device.model]
            each_s, peak = seconds / len(shapes), self.bench.peak_tflops
            for gemm in map(Gemm, shapes):
                task = partial(load, gemm=gemm, seconds=each_s, peak_tflops=peak)
                jobs.append(self.bench.job(task, log.device, [gemm], each_s, tag=(log, gemm.shape)))
        self._together(jobs, lambda log, loaded: log.add_load(loaded, self._now_s(), warm=warm))

    def _job(self, log: CardLog, name: str, task: Callable, busy_s: float = 0.0) -> Job:
        return self.bench.job(task, log.device, busy_s=busy_s, tag=(log, name))

    def _together(
        self, jobs: list[Job], keep: Callable[[CardLog, Any], None], *, may_decline: bool = False
    ) -> None:
        """Run the jobs, and keep each result as it comes. A card that cannot do one is done."""
        left = {self.fleet.submit(job) for job in jobs}
        while left or self.fleet.recovering:
            self.on_step()
            for job in self.fleet.poll():
                left.discard(job)
                self._results += 1
                if job.passed:
                    keep(job.tag[0], job.value)
        for (model, what), same in grouped(jobs, lambda job: (job.model, job.tag[1])).items():
            verdicts = {job.verdict for job in same} - {Verdict.NO_CARD}
            left_out = verdicts == {Verdict.INFEASIBLE} and self._leave_out(model, what)
            for job in same:
                log = job.tag[0]
                excused = (left_out or may_decline) and job.verdict == Verdict.INFEASIBLE
                if not (job.passed or excused or log.unfinished):
                    log.unfinished = f"{what} did not run: {job.reason}"

    def _leave_out(self, model: str, what: Shape | str) -> bool:
        """The copy, or any shape but the last."""
        shapes = self._draft.shapes[model]
        if what == THE_COPY:
            del self._copy_elements[model]
        elif isinstance(what, Shape) and len(shapes) > 1:
            shapes.remove(what)
        else:
            return False
        text = f"{str(what).capitalize()} was left out: no {model} can run it"
        self.known.append(Reason(None, "left_out", "pass", text))
        return True

    def _active(self) -> list[CardLog]:
        return [log for log in self._logs.values() if not log.unfinished]

    def _now_s(self) -> float:
        return time.monotonic() - self._began_s

    # ---- Results ----

    def has_news(self) -> bool:
        """Whether a result or a fault has come since this was last asked."""
        told, self._told = self._told, 1 + self._results + len(self.fleet.incidents)
        return self._told != told

    def measurements(self) -> list[Measurement]:
        return [each for log in self._logs.values() for each in log.measurements()]

    def verdicts(self, cut_short: str = "") -> Audit:
        """`cut_short` says why the work is not all done, and then no card passes."""
        absent = [
            Reason(None, "host_missing", "untested", f"The host {host} did not join in time")
            for host in self.fleet.missing_hosts
        ]
        if not self.fleet.options.devices:
            absent += [Reason(None, "gpus_unused", "untested", why) for why in self.fleet.unserved]
        draft = replace(self._draft, cards=self._records(cut_short), finished=time.time())
        return judge(draft, self.standards, [*absent, *self.known], cut_short)

    def _records(self, cut_short: str) -> list[CardAudit]:
        """For every card that was found, also those that never opened."""
        by_name = grouped(self.fleet.incidents, lambda each: each.card_name)
        by_uuid = grouped(self.fleet.incidents, lambda each: each.card)
        records = []
        for card in self.fleet.cards:
            device = card.device
            if log := self._logs.get(device.uuid):
                record, why = log.record(), log.unfinished or cut_short
            else:
                record = CardAudit(device, "untested")
                why = cut_short or "it opened after the audit began"
            if why and card.state == CardState.WAITING:
                why = f"{card.state}: another job holds it"
            elif why and card.reason:
                why = f"{card.state}: {card.reason}"
            unnamed = [each for each in by_name.get(device.name, []) if each.card == "unknown"]
            named = [] if device.uuid == "unknown" else by_uuid.get(device.uuid, [])
            record.state, record.unfinished, record.incidents = card.state, why, unnamed + named
            records.append(record)
        return records
