"""An audit's files. A run that fails takes nothing from them, and leaves none saying "passed".

A JSON file that is there already is kept, and the run is written beside it as NAME.unfinished.json
until it has ended well. A Prometheus file is read by its name alone, so its pass is withdrawn as
soon as a run begins, while its cards' figures stay, with their time, until there are newer ones.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from fleetsearch.commands.audit import prometheus
from fleetsearch.records.audit import Audit
from fleetsearch.records.errors import InputError, NewerFormatError, RunError
from fleetsearch.records.json_text import to_json
from fleetsearch.records.study import FORMAT
from fleetsearch.storage.migrations import decode
from fleetsearch.tables.replacing import check_writable, replacing

MAX_AUDIT_BYTES = 2**30
OLDEST_UNCHANGED = 2  # the first format whose audits are as today's


@dataclass
class _Versioned:
    format: int = 1


def read_audit(path: Path) -> Audit:
    """Read a file from `--json` or `--out`. An error's message begins with the file's name."""
    try:
        if path.stat().st_size > MAX_AUDIT_BYTES:
            raise InputError(f"{path} is larger than {MAX_AUDIT_BYTES >> 20} MiB")
        with path.open("rb") as file:
            text = file.read(path.stat().st_size or MAX_AUDIT_BYTES)  # a pipe has no size
        # With nothing to migrate, reading straight into the records is several times faster.
        with suppress(msgspec.ValidationError):
            if (
                OLDEST_UNCHANGED
                <= (audit := msgspec.json.decode(text, type=Audit)).format
                <= FORMAT
            ):
                return audit
        if (version := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise NewerFormatError(str(path), version)
        return decode(text, Audit)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not an audit: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def unfinished_path(path: Path) -> Path:
    return path.with_name(f"{path.stem}.unfinished{path.suffix}")


class OutFiles:
    """The files of `--out`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._json: dict[Path, Path] = {}  # where each is written until the run has ended well
        self._prom: dict[Path, prometheus.Gauges] = {}  # what is kept of each until then
        for path in paths:
            check_writable(path, (".json", ".prom"))
            if path.suffix.lower() == ".prom":
                self._prom[path] = _lasting(path)
            else:
                taken = path.exists() and path.stat().st_size > 0
                self._json[path] = unfinished_path(path) if taken else path

    def write(self, audit: Audit) -> None:
        document = msgspec.json.format(to_json(audit), indent=2) if self._json else ""
        for path, meanwhile in self._json.items():
            with replacing(path if _is_whole(audit) else meanwhile) as draft:
                draft.write_text(f"{document}\n", encoding="utf-8")
            if _is_whole(audit):
                _remove(unfinished_path(path))
        self.write_gauges(audit)

    def write_gauges(self, audit: Audit) -> None:
        for path, earlier in self._prom.items():
            values = prometheus.gauges(audit)
            with replacing(path) as draft:
                draft.write_bytes(
                    prometheus.exposition(values if _is_whole(audit) else earlier | values)
                )


def _is_whole(audit: Audit) -> bool:
    """Whether the audit ran to its end, and learnt something of a card."""
    return audit.complete and any(card.tflops or card.verdict == "fail" for card in audit.cards)


def _lasting(path: Path) -> prometheus.Gauges:
    try:
        return prometheus.lasting(path.read_text(encoding="utf-8")) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"cannot write {path}: it is not an audit's file: {error}") from None


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"cannot remove {path}: {error.strerror}") from None
