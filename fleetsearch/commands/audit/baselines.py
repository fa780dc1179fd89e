"""Finding the earlier audit that `--baseline` names."""

from contextlib import suppress
from pathlib import Path

import msgspec

from fleetsearch.commands.audit.files import read_audit
from fleetsearch.commands.audit.verdicts.evidence import sound
from fleetsearch.commands.earlier_runs import why_not_inherited
from fleetsearch.records.audit import Audit
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.errors import InputError
from fleetsearch.records.study import Study, StudyInfo
from fleetsearch.storage.studies import Storage, load_study


def read_baseline(source: str | Path | Audit, url: str) -> Audit:
    """The audit that `--baseline` gives: an Audit, the path of its file, or its stored name."""
    try:
        audit = source if isinstance(source, Audit) else _read(source, url)
    except InputError as error:
        raise InputError(f"--baseline {error}") from None
    good = [card for card in audit.cards if sound(card)]
    if not good or not all(audit.shapes.get(card.device.model) for card in good):
        raise InputError("--baseline has no card that passed, and so nothing to compare with")
    return audit


def baseline_dtype(audit: Audit) -> str:
    return next(card.device.dtype for card in audit.cards if sound(card))


def _read(source: str | Path, url: str) -> Audit:
    if isinstance(source, Path) or Path(source).is_file():
        return read_audit(Path(source))
    try:
        study = load_study(source, url)
    except InputError as error:
        raise InputError(f"{source} is no file, and {error}") from None
    if not (audit := _audit_in(study)):
        raise InputError(f"{source} is a {study.info.kind} with no verdicts")
    return audit


def _audit_in(study: Study | None) -> Audit | None:
    return msgspec.convert(study.sections.get("audit"), Audit | None) if study else None


def last_passed(
    url: str, run: Audit, dtype: str | None, other_than: frozenset[float | None] = frozenset()
) -> Audit | None:
    """The newest audit that passed with the backend, type and devices of the coming `run`.

    Hosts may share a database, so those that were started from the same place come first.
    `other_than` holds the starting times of audits to pass over.
    """

    def suits(info: StudyInfo) -> bool:
        by_default = not traits_of(info.backend).on_cpu and not why_not_inherited(info.backend)
        return (
            info.kind == "audit"
            and (info.backend == run.backend if run.backend else by_default)
            and dtype in (None, info.dtype)
            and info.settings.get("devices") == run.settings.get("devices")
        )

    with Storage(url) as storage:
        infos = {name: info for name, info in storage.infos().items() if suits(info)}
        origin = run.settings["origin"]
        best_last = sorted(infos, key=lambda name: infos[name].settings.get("origin") == origin)
        for name in reversed(best_last):
            with suppress(InputError):  # a damaged study spoils no other
                audit = _audit_in(storage.load(name))
                if audit and audit.passed and audit.started not in other_than:
                    return audit
    return None
