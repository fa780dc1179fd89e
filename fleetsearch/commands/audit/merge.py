"""Judging the files of per-host audits as one fleet. Needs no Ray and no GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fleetsearch.commands.audit.files import OLDEST_UNCHANGED, read_audit, unfinished_path
from fleetsearch.commands.audit.verdicts import baseline
from fleetsearch.commands.audit.verdicts.evidence import Reason
from fleetsearch.records.audit import Audit, CardAudit
from fleetsearch.records.errors import InputError

MAX_FILES = 10_000
NAMED_FILES = 10
STALE_S = 12 * 3600  # behind the newest file: last night's is this old
SANE_RATES = 1e-30, 1e30
ROUNDING = 0.001  # by which a stored mean may lie outside its rounds
_SHARED_SETTINGS = ("command", "kernel", "table", "slots", "time", "quick")
# What a host's own options or run found, and the records alone would not show again.
_KEPT = {
    *("no_gpu", "unfinished", "host_missing", "too_few_cards", "too_many_cards", "left_out"),
    *("stale_file", "gpus_unused", "plan_dropped", *baseline.Code),
}
_KEPT_OF_CARDS = {"rate_below_minimum", "rate_below_floor", *baseline.Code}

Audits = dict[Path, Audit]


def read_audits(paths: Sequence[Path]) -> Audits:
    """Read and check the files to merge.

    A NAME.unfinished.json is later than the NAME.json beside it, and so takes its place.
    """
    if len(paths) > MAX_FILES:
        raise InputError(f"--merge takes at most {MAX_FILES} files")
    given, audits, problems = set(paths), {}, []
    for path in paths:
        if path.name and (later := unfinished_path(path)).is_file():
            if later in given:
                continue
            path = later
        try:
            if path in audits:
                raise InputError(f"{path} is given twice")
            audits[path] = _checked(read_audit(path), path)
        except InputError as error:
            problems.append(str(error))
    if problems := problems or [*_duplicates(audits), *_unlike(audits)]:
        more = f"; and {len(problems) - NAMED_FILES} more" if len(problems) > NAMED_FILES else ""
        raise InputError(f"--merge: {'; '.join(problems[:NAMED_FILES])}{more}")
    return audits


def _checked(audit: Audit, path: Path) -> Audit:
    if audit.format < OLDEST_UNCHANGED:
        raise InputError(f"{path} is from an earlier release, without the evidence: audit again")
    for card in audit.cards:
        if not _is_consistent(card) or (card.tflops and not audit.shapes.get(card.device.model)):
            raise InputError(f"{path} is damaged: the figures of {card.device} do not agree")
    if not audit.started or not all(min(s) > 0 for each in audit.shapes.values() for s in each):
        raise InputError(f"{path} is damaged: it lacks its time or its shapes")
    return audit


def _is_consistent(card: CardAudit) -> bool:
    least, most = SANE_RATES
    for mean, rounds in (card.tflops, card.rounds_tflops), (card.bandwidth_gbs, card.rounds_gbs):
        if not rounds and mean is None:
            continue
        if not (rounds and mean and least < min(rounds) and max(rounds) < most):
            return False
        if not min(rounds) * (1 - ROUNDING) <= mean <= max(rounds) * (1 + ROUNDING):
            return False
    return len(card.rounds_start_s) == len(card.rounds_tflops)


def _duplicates(audits: Audits) -> Iterator[str]:
    homes: dict[str, Path] = {}
    for path, audit in audits.items():
        for card in audit.cards:
            uuid = card.device.uuid
            if uuid in homes:
                yield f"the card {uuid} is in both {homes[uuid]} and {path}"
                break
            if uuid != "unknown":
                homes[uuid] = path


def _work(audit: Audit) -> dict[str, str]:
    """The work that must be the same on every host. Empty if the audit measured no card."""
    if not (measured := [card.device for card in audit.cards if card.tflops]):
        return {}
    work = {"backend": audit.backend, "load": f"{audit.load_s or 0:g} s"}
    work |= {f"--{name}": audit.settings.get(name, "none") for name in ("command", "quick")}
    if not audit.load_s:
        work["--time"] = audit.settings.get("time", "none")
    for device in measured:
        work[f"type on {device.model}"] = device.dtype
        shapes = sorted(audit.shapes[device.model])
        work[f"shapes on {device.model}"] = ", ".join(map(str, shapes))
    return work


def _unlike(audits: Audits) -> Iterator[str]:
    """A message for each file whose work differs from that of most files."""
    works = {path: _work(audit) for path, audit in audits.items()}
    values: dict[str, dict[str, list[Path]]] = {}
    for path, work in works.items():
        for name, value in work.items():
            values.setdefault(name, {}).setdefault(value, []).append(path)
    usual = {
        name: max(each.items(), key=lambda item: len(item[1])) for name, each in values.items()
    }
    for path, work in works.items():
        for name, value in work.items():
            if value != usual[name][0]:
                theirs, (other, *_) = usual[name]
                yield f"{path} cannot be compared with {other}: its {name} is {value}, not {theirs}"
                break


def merged(audits: Audits, draft: Audit) -> tuple[Audit, list[Reason]]:
    """One audit that is yet to be judged, and the findings that it inherits."""
    every = list(audits.values())
    usual = next(filter(_work, every), every[0])
    starts = {path: audit.started or 0.0 for path, audit in audits.items()}
    shared = {name: usual.settings[name] for name in _SHARED_SETTINGS if name in usual.settings}
    known: list[Reason] = []
    newest = max(starts.values())
    for path, audit in audits.items():
        known += _inherited(audit, path)
        if (age_s := newest - starts[path]) > STALE_S:
            text = f"{path} is {age_s / 3600:.0f} hours older than the newest file"
            known.append(Reason(None, "stale_file", "warn", text))
    cards = [card for audit in every for card in audit.cards]
    by_work = sorted(every, key=lambda audit: bool(_work(audit)))  # measured shapes come last
    return replace(
        draft,
        cards=sorted(cards, key=lambda card: (card.device.host, card.device.index)),
        shapes={model: shapes for audit in by_work for model, shapes in audit.shapes.items()},
        backend=usual.backend,
        load_s=usual.load_s,
        missing=[each for audit in every for each in audit.missing],
        started=min(starts.values()),
        finished=max(audit.finished or 0.0 for audit in every),
        settings=shared | draft.settings,
        sources=list(map(str, audits)),
    ), known


def _inherited(audit: Audit, path: Path) -> Iterator[Reason]:
    kept = [each for each in audit.fleet_findings if each.code in _KEPT]
    for each in kept:
        yield Reason(None, each.code, each.grade, f"{path}: {each.text}")
    if not (audit.cards and audit.complete) and all(each.grade == "pass" for each in kept):
        yield Reason(None, "unfinished", "untested", f"{path}: it holds no finished audit")
    for card in audit.cards:
        for each in card.findings:
            # Bits that a host's baseline or majority convicted stay so, whatever the others ran.
            if each.code in _KEPT_OF_CARDS or (each.code, each.grade) == ("bits_differ", "fail"):
                yield Reason(card, each.code, each.grade, each.text, each.at_s)
