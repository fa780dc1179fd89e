"""What must stay the same for a study to be continued, and what is carried over."""

from dataclasses import replace

from fleetsearch.commands.earlier_runs import like_earlier
from fleetsearch.commands.search.request import SearchRequest
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.measuring.provenance import command_digest
from fleetsearch.measuring.recording import sibling_name
from fleetsearch.records.backend_traits import traits_of
from fleetsearch.records.errors import InputError
from fleetsearch.records.faults import FaultKind
from fleetsearch.records.study import THEN, Card, Study, StudyInfo
from fleetsearch.storage.studies import Storage


def kept_options(study: Study, options: FleetOptions) -> FleetOptions:
    """The options, with the study's backend, type and kernel family where they are not given.

    NVIDIA models may differ in the first two, and get theirs through `work_by_model`.
    """
    info = study.info
    check_same(study, kind="search")
    if not traits_of(info.backend).needs_nvidia:
        return like_earlier(options, info.backend, info.dtype)
    if options.named_backend in (None, info.backend) and not options.kernel:
        return replace(options, kernel=info.settings.get("kernel"))
    return options


def work_by_model(storage: Storage, name: str) -> dict[str, tuple[str, str]]:
    """The backend and the type of each NVIDIA model that has a study of this search."""
    return {
        info.model: (info.backend, info.dtype)
        for stored, info in storage.infos().items()
        if stored in (name, sibling_name(name, info.model)) and traits_of(info.backend).needs_nvidia
    }


def check_request(study: Study, request: SearchRequest, options: FleetOptions, layout: str) -> None:
    """Refuse, before any device opens, what was asked for and differs from the study."""
    check_same(study, backend=options.named_backend, dtype=options.dtype)
    check_same(study, objective=request.objective, layout=layout)
    if not request.same_program:
        _check_program(study, options.command)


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


def _check_program(study: Study, command: str | None) -> None:
    """Refuse another `--command`. A study of format 1 has no digest, and is checked by model."""
    stored = study.info.settings.get("command")
    if command and stored and stored != command_digest(command):
        raise InputError(
            f"the study {study.name!r} was run with another --command: choose another --study, "
            "or add --same-program if it is the same program"
        )


def keep_first_versions(study: Study) -> None:
    """Save each card's old versions, for the measurements of formats 1 and 2.

    Those measurements have no versions of their own, and would otherwise take the new run's.
    """
    for each in [*study.measurements, *(study.headline.cards if study.headline else ())]:
        if not each.versions and (card := study.cards.get(each.card)):
            card.first_versions = study.versions_of(each)


def continued(before: StudyInfo, now: StudyInfo) -> StudyInfo:
    """The description of a continued study. It names both versions of what was upgraded."""
    versions = before.versions | {
        name: f"{before.versions[name]}{THEN}{version}" if name in before.versions else version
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
