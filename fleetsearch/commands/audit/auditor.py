"""Running an audit from start to end, on a fleet or from files, and saving it as it goes."""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fleetsearch.backends.registry import loaded_traits
from fleetsearch.commands.audit import merge
from fleetsearch.commands.audit.baselines import baseline_dtype, last_passed, read_baseline
from fleetsearch.commands.audit.files import OutFiles
from fleetsearch.commands.audit.inspection import Inspection
from fleetsearch.commands.audit.request import AuditRequest
from fleetsearch.commands.audit.study import AuditStudy
from fleetsearch.commands.audit.verdicts.evidence import Reason, Standards
from fleetsearch.commands.audit.verdicts.judge import judge
from fleetsearch.commands.earlier_runs import from_study, like_earlier
from fleetsearch.fleet.connect import Connection
from fleetsearch.fleet.observer import Observer
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.hardware.workloads import heavy_shapes
from fleetsearch.measuring.provenance import command_digest
from fleetsearch.measuring.recording import free_name
from fleetsearch.measuring.run import Run
from fleetsearch.records.audit import Audit
from fleetsearch.records.backend_traits import VENDOR_BACKEND, traits_of
from fleetsearch.records.device import Device
from fleetsearch.records.errors import InputError, RunError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import FORMAT, Stop

STUDY_SHAPES = 2
SAVE_EVERY_S = 1.0
SAVING_SHARE = 0.1  # the most of the driver's time that saving may take
STILL_RUNNING = "the audit had not finished"
INTERRUPTED = "the audit was interrupted"
NO_GPU = Reason(None, "no_gpu", "fail", "No GPU was found: to audit the CPU, give --backend cpu")


def unfinished(why: str, started: float | None = None) -> Audit:
    """An audit with no cards and no verdict, which says why it has none."""
    now = time.time()
    draft = Audit(False, [], format=FORMAT, started=started or now, finished=now)
    return judge(draft, Standards(), cut_short=why)


class Auditor:
    """Carries out one AuditRequest, and writes its study and its files."""

    def __init__(self, request: AuditRequest, files: OutFiles, watcher: Watcher) -> None:
        self.request, self.files, self.watcher = request, files, watcher
        self._draft = Audit(
            False,
            [],
            backend=request.options.named_backend or "",
            format=FORMAT,
            started=time.time(),
            settings=_settings(request),
        )
        self._remarks: list[Reason] = []

    def run(self) -> Audit:
        """Run the audit. The files are written last, so that they also show a failed database."""
        try:
            result = self._merge(self.request.merge) if self.request.merge else self._inspect()
        except (RunError, KeyboardInterrupt) as stop:
            so_far = getattr(stop, "results", None)
            self._write(_without_pass(so_far, str(stop) or INTERRUPTED, self._draft.started), stop)
            raise
        self._write(result)
        return result

    def _write(self, audit: Audit, stop: BaseException | None = None) -> None:
        try:
            self.files.write(audit)
        except RunError as error:
            if stop:
                self.watcher.note(str(error))
                return
            error.results = audit
            raise

    def _standards(self, dtype: str | None, other_than: Sequence[Audit] = ()) -> Standards:
        request, baseline = self.request, None
        if request.baseline == "last":
            starts = frozenset(each.started for each in other_than)
            if not (baseline := last_passed(request.storage, self._draft, dtype, starts)):
                text = "There is no baseline: no earlier audit like this one has passed"
                self._remarks.append(Reason(None, "no_baseline", "pass", text))
        elif request.baseline is not None:
            baseline = read_baseline(request.baseline, request.storage)
        if baseline:
            given, name = request.baseline, baseline.study
            if isinstance(given, str | Path) and given not in ("last", name):
                name = Path(given).name  # its folder may be private, and the page is sent on
            self._draft.settings["baseline"] = name
        return Standards(
            request.expect,
            request.min_tflops,
            request.peak,
            baseline,
            request.strict,
            request.options.wanted_devices,
        )

    # ---- From files ----

    def _merge(self, paths: Sequence[Path]) -> Audit:
        self.watcher.status(f"reading {len(paths)} files")
        audits = merge.read_audits(paths)
        self._draft, known = merge.merged(audits, self._draft)
        dtype = next((card.device.dtype for card in self._draft.cards if card.tflops), None)
        standards = self._standards(dtype, list(audits.values()))
        if (baseline := standards.baseline) and dtype:
            _require_same_work(baseline, self._draft.backend, dtype)
            for model, shapes in self._draft.shapes.items():
                if set(baseline.shapes.get(model, shapes)) != set(shapes):
                    raise InputError(f"--baseline ran other shapes on {model} than these files")
        result = judge(self._draft, standards, [*known, *self._remarks])
        with Run(self.watcher) as run:
            storage = run.open_storage(self.request.storage)
            result.study = free_name(storage, self.request.name, "audit")
            run.results = result
            AuditStudy(storage).save(result, Stop.COMPLETE)
        return result

    # ---- On a fleet ----

    def _inspect(self) -> Audit:
        request = self.request
        standards = self._standards(request.options.dtype)
        options, given = _work(request, standards.baseline)
        # The vendor's kernels draw the most power, and a provider does not dispute them.
        connection = Connection(options, gpu_backend=VENDOR_BACKEND)
        cpu_is_wanted = _asks_for_cpu(request.options)

        def choose(device: Device) -> list[Shape]:
            before = standards.baseline.shapes.get(device.model) if standards.baseline else None
            return given or before or heavy_shapes(device, connection.table)

        with Run(self.watcher) as run:
            storage = run.open_storage(request.storage)
            self._draft.study = free_name(storage, request.name, "audit")
            study = AuditStudy(storage)
            self.files.write(unfinished(STILL_RUNNING, self._draft.started))
            if traits_of(connection.backend).on_cpu and not cpu_is_wanted:
                return self._without_gpu(run, study, standards)
            bench = run.connect(connection, given or None, standards.peak)
            inspection = Inspection(bench, standards, self._draft, request.time, request.quick)
            inspection.known += self._remarks
            with run.stoppable():
                cards = bench.open()
                if not cpu_is_wanted and all(card.device.kind == "cpu" for card in cards):
                    return self._without_gpu(run, study, standards)
                with bench.fleet.observed_by(_Checkpoints(inspection, study, self.files)):
                    inspection.run(cards, choose)
            if bench.fleet.cards or bench.fleet.missing_hosts:
                cut_short = "" if run.stop is None else str(run.stop) or INTERRUPTED
                run.results = result = inspection.verdicts(cut_short)
                study.save(result, run.stop_reason, bench.fleet.cards, inspection.measurements())
        return result

    def _without_gpu(self, run: Run, study: AuditStudy, standards: Standards) -> Audit:
        draft = replace(
            self._draft, backend=self._draft.backend or VENDOR_BACKEND, finished=time.time()
        )
        run.results = result = judge(draft, standards, [NO_GPU])
        study.save(result, Stop.COMPLETE)
        return result


@dataclass
class _Checkpoints(Observer):
    """Saves an audit as it runs, so that a driver which is killed leaves the evidence so far."""

    inspection: Inspection
    study: AuditStudy
    files: OutFiles
    _next_s: float = 0.0

    def step(self) -> None:
        began_s = time.monotonic()
        if began_s < self._next_s or not self.inspection.has_news():
            return
        so_far = self.inspection.verdicts(STILL_RUNNING)
        self.study.save(so_far, cards=self.inspection.fleet.cards)
        self.files.write(so_far)
        took_s = time.monotonic() - began_s
        self._next_s = began_s + max(SAVE_EVERY_S, took_s / SAVING_SHARE)


def _without_pass(so_far: Audit | None, why: str, started: float | None) -> Audit:
    """The audit as it stands after an error, which must not show a pass."""
    if so_far is None:
        return unfinished(why, started)
    if not so_far.complete:
        return so_far
    late = unfinished(why)  # all was measured, and then something else went wrong
    so_far.findings[:0], so_far.fleet_findings[:0] = late.findings, late.fleet_findings
    so_far.passed, so_far.complete, so_far.summary = False, False, late.summary
    return so_far


def _work(request: AuditRequest, baseline: Audit | None) -> tuple[FleetOptions, list[Shape]]:
    """The backend, type and shapes, with what the user left open taken from earlier runs."""
    options, given = request.options, request.shapes
    if baseline:
        options = like_earlier(options, baseline.backend, baseline_dtype(baseline))
        _require_same_work(baseline, options.named_backend, options.dtype)
    if request.study is not None:
        given, options = from_study(request.study, request.storage, STUDY_SHAPES, options)
    if baseline and given and any(set(given) != set(each) for each in baseline.shapes.values()):
        raise InputError("--baseline ran other shapes: name none, and its own are used")
    if options.traits.on_cpu and not request.options.named_backend:
        raise InputError("the earlier run used the CPU: to audit the CPU, give --backend cpu")
    return options, given


def _asks_for_cpu(options: FleetOptions) -> bool:
    """Whether the user meant to audit the CPU.

    A user's class runs where it likes. Torch on the CPU is a fall-back that nobody asked for.
    """
    if options.named_backend is None:
        return False
    traits = loaded_traits(options.named_backend, options.code)
    return traits.on_cpu or not (traits.built_in or traits.on_torch)


def _require_same_work(baseline: Audit, backend: str | None, dtype: str | None) -> None:
    its_backend, its_dtype = baseline.backend, baseline_dtype(baseline)
    if (backend, dtype) != (its_backend, its_dtype):
        raise InputError(f"--baseline ran {its_dtype} on the {its_backend} backend: do the same")


def _settings(request: AuditRequest) -> dict[str, str]:
    options = request.options
    values = {n: getattr(request, n) for n in ("expect", "min_tflops", "peak", "time")}
    values |= {
        "quick": request.quick and "yes",
        "strict": request.strict and "yes",
        "kernel": options.kernel,
        "command": options.command and command_digest(options.command),
        "table": options.table and Path(options.table).name,
        "slots": options.slots,
        "devices": ",".join(options.wanted_devices or ()),
        "origin": "--merge" if request.merge else socket.gethostname(),
    }
    return {name: str(value).removesuffix(".0") for name, value in values.items() if value}
