"""Running an audit: every card does the same work at the same time, step after step."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fleetsearch.commands.audit.card_log import CardLog
from fleetsearch.commands.audit.verdicts.evidence import Reason, Standards, grouped
from fleetsearch.commands.audit.verdicts.judge import in_doubt, judge
from fleetsearch.fleet.jobs import Job
from fleetsearch.hardware.workloads import COPY_BYTES, streaming_bytes
from fleetsearch.measuring.bench import Bench
from fleetsearch.measuring.warm_up import warm_up_jobs
from fleetsearch.records.audit import Audit, CardAudit, Load
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm, Measurement
from fleetsearch.records.roofline import Transfer
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Card, CardState, Verdict
from fleetsearch.worker import card_tests
from fleetsearch.worker.bandwidth import transfer
from fleetsearch.worker.session import Session

LOAD_S, QUICK_LOAD_S = 9.0, 1.5  # a third warms the cards up, and the rest is two rounds
ROUNDS, EXTRA_ROUNDS = 2, 2
ROUND_S = LOAD_S / (1 + ROUNDS)
# Cards cool between rounds, so a burn-in's are longer, but a hang is still noticed soon.
BURN_IN_ROUNDS, LONGEST_ROUND_S = 32, 15.0
COPY_S, COPY_SET_UP_S = 0.1, 5.0
QUICK_SM_TEST_S, QUICK_LINK_TEST_S = 0.2, 0.1
CARD_TEST_S = 60.0  # half a deadline: the SM test may have kernels to compile
THE_COPY = "the copy"

Keep = Callable[[CardLog, Any], None]  # puts a job's result into a card's log


class Assignment(NamedTuple):
    """One card's job in a step, and what the job is called if it does not run."""

    log: CardLog
    what: Shape | str
    job: Job


class Inspection:
    """The work of one audit on a fleet, and the evidence that it has gathered so far."""

    def __init__(
        self, bench: Bench, standards: Standards, draft: Audit, load_s: float | None, quick: bool
    ) -> None:
        self.bench, self.fleet = bench, bench.fleet
        self.standards, self.asked_s, self.quick = standards, load_s, quick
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
        source = cards[0].device.source
        wanted_s = self.asked_s or (QUICK_LOAD_S if self.quick else LOAD_S)
        self._draft.load_s = source.load_s(wanted_s) or None
        # First, since a load ends the service of a broken card, whose serial number is wanted.
        self._test("history", "the card's history", card_tests.history)
        if load_s := self._draft.load_s:
            self._keep_loaded(load_s)
        else:
            self._repeat(self.asked_s or 0, source.most_samples)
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

    def _repeat(self, seconds: float, most_rounds: int) -> None:
        """Measure a backend that cannot keep a load up, by running it again and again."""
        number = 0
        while number < ROUNDS or (
            number < most_rounds and self._active() and self._now_s() < seconds
        ):
            number += 1
            self._round(f"measurement {number}", 0.0)
        self._confirm(0.0)

    def _confirm(self, seconds: float) -> None:
        if in_doubt([log.record() for log in self._active()], self._draft, self.standards):
            for _ in range(EXTRA_ROUNDS):
                self._round("measuring again to confirm", seconds)

    def _test_the_rest(self) -> None:
        """Run the card tests.

        The SMs are tested while they are hot. The memory comes last, since the driver then scrubs
        it.
        """
        sms, link = card_tests.sms, card_tests.host_link
        if self.quick:
            sms = partial(sms, seconds=QUICK_SM_TEST_S, every_type=False)
            link = partial(link, seconds=QUICK_LINK_TEST_S)
        self._test("sm_test", "the SM test", sms)
        self._test("link_test", "the host link test", link)
        if not self.quick:
            self._test("memory_test", "the memory test", card_tests.memory)
        self._test("history_after", "the card's counters", card_tests.history)
        self._run_on_all("the health check", Session.health, 0.0, CardLog.add_health)

    # ---- Steps ----

    def _test(self, field: str, name: str, task: Callable[[Session], Any]) -> None:
        """Run one of the card tests, whose result is that field of CardAudit."""

        def keep(log: CardLog, result: Any) -> None:
            log.tests[field] = result

        self.fleet.watcher.status(name)
        self._run_on_all(name, task, CARD_TEST_S, keep, may_decline=True)

    def _round(self, doing: str, seconds: float) -> None:
        start_s = self._now_s()
        self._load(doing, seconds, warm=True)
        if seconds:
            self._copy(min(COPY_S, seconds))
        for log in self._active():
            log.end_round(start_s, self._now_s())

    def _copy(self, seconds: float) -> None:
        def keep(log: CardLog, copied: Transfer | None) -> None:
            log.round_gbs = copied.gbs if copied else None

        assignments = []
        for log in self._active():
            if elements := self._copy_elements.get(log.device.model):
                task = partial(transfer, name="copy", elements=elements, seconds=seconds)
                on_end = self._keeping(log, keep)
                job = self.bench.jobs.task(task, log.device, COPY_S + COPY_SET_UP_S, on_end)
                assignments.append(Assignment(log, THE_COPY, job))
        self._run_step(assignments)

    def _load(self, doing: str, seconds: float, *, warm: bool) -> None:
        """Share `seconds` among each card's shapes. If they are not `warm`, this warms them."""

        def keep(log: CardLog, load: Load) -> None:
            log.add_load(load, self._now_s(), warm=warm)

        self.fleet.watcher.status(doing)
        assignments = []
        for log in self._active():
            device, on_end = log.device, self._keeping(log, keep)
            shapes = self._draft.shapes[device.model]
            gemms = [Gemm(shape, device.can.usual_layout) for shape in shapes]
            if warm:
                each_s = seconds / len(gemms)
                jobs = [self.bench.jobs.load(gemm, each_s, device, on_end) for gemm in gemms]
            else:
                jobs = warm_up_jobs(self.bench.jobs, device, gemms, seconds, on_end)
            assignments += [Assignment(log, *each) for each in zip(shapes, jobs, strict=True)]
        self._run_step(assignments)

    def _run_on_all(
        self, name: str, task: Callable, busy_s: float, keep: Keep, *, may_decline: bool = False
    ) -> None:
        assignments = []
        for log in self._active():
            job = self.bench.jobs.task(task, log.device, busy_s, self._keeping(log, keep))
            assignments.append(Assignment(log, name, job))
        self._run_step(assignments, may_decline=may_decline)

    def _keeping(self, log: CardLog, keep: Keep) -> Callable[[Job], None]:
        """A job's `on_end`, which keeps its result in the card's log as soon as it comes."""

        def on_end(job: Job) -> None:
            self._results += 1
            if job.passed:
                keep(log, job.value)

        return on_end

    def _run_step(self, assignments: list[Assignment], *, may_decline: bool = False) -> None:
        """Run the jobs at once. A card that cannot do one of them does no more."""
        self.fleet.run(each.job for each in assignments)
        by_work = grouped(assignments, lambda each: (each.job.model, each.what))
        for (model, what), same in by_work.items():
            verdicts = {each.job.verdict for each in same} - {Verdict.NO_CARD}
            left_out = verdicts == {Verdict.INFEASIBLE} and self._leave_out(model, what)
            for log, _, job in same:
                excused = (left_out or may_decline) and job.verdict == Verdict.INFEASIBLE
                if not (job.passed or excused or log.unfinished):
                    log.unfinished = f"{what} did not run: {job.reason}"

    def _leave_out(self, model: str, what: Shape | str) -> bool:
        """Drop work that no card of the model can run, but never the last shape. True if so."""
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
        """Judge the evidence so far. If `cut_short` gives a reason for stopping, no card passes."""
        absent = [
            Reason(None, "host_missing", "untested", f"The host {host} did not join in time")
            for host in self.fleet.missing_hosts
        ]
        if not self.fleet.options.devices:
            absent += [Reason(None, "gpus_unused", "untested", why) for why in self.fleet.unserved]
        absent += [Reason(None, "plan_dropped", "pass", why) for why in self.fleet.plans.notes()]
        draft = replace(self._draft, cards=self._records(cut_short), finished=time.time())
        return judge(draft, self.standards, [*absent, *self.known], cut_short)

    def _records(self, cut_short: str) -> list[CardAudit]:
        """A record for every card that was found, also for those that never opened."""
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
