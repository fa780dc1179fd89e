"""What must stay the same for a study to be continued, and what is carried over."""

from dataclasses import replace

from fleetsearch.measuring.provenance import command_digest
from fleetsearch.records.errors import InputError
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.study import Card, Study, StudyInfo


def check_same(study: Study, **now: str | None) -> None:
    """Refuse to mix measurements of different things in one study."""
    info = study.info
    stored = {"layout": info.layout} | vars(info) | info.settings | info.versions
    for what, value in now.items():
        if value is not None and value != stored.get(what):
            raise InputError(
                f"the study {study.name!r} has {what} {stored.get(what)}, and cannot be "
                f"continued with {value}: choose another --study"
            )


def check_program(study: Study, command: str | None) -> None:
    """Refuse another `--command`. A study of format 1 has no digest, and is checked by model."""
    stored = study.info.settings.get("command")
    if command and stored and stored != command_digest(command):
        raise InputError(
            f"the study {study.name!r} was run with another --command: choose another --study, "
            "or add --same-program if it is the same program"
        )


def continued(before: StudyInfo, now: StudyInfo) -> StudyInfo:
    """The description of a continued study. It names both versions of what was upgraded."""
    versions = before.versions | {
        name: f"{before.versions[name]}, then {version}" if name in before.versions else version
        for name, version in now.versions.items()
        if not before.versions.get(name, "").endswith(version)
    }
    return replace(now, created=before.created, reference=before.reference, versions=versions)


def stays_quarantined(study: Study, card: Card) -> bool:
    """Whether a card that an earlier run quarantined stays out of service.

    Its other faults may have been the host's, so after those it gets the control again.
    """
    kinds = {each.fault.kind for each in study.incidents if each.card == card.device.uuid}
    return not card.trusted or FaultKind.HARDWARE in kinds
