"""What a reader must be told about the cards behind a run's figures."""

from fleetsearch.fleet.dispatch import Fleet
from fleetsearch.measuring.bench import Bench
from fleetsearch.records.study import Card, CardState, Verdict


def run_notes(bench: Bench) -> list[str]:
    """The devices' own notes, and every card or host that supplied no figure."""
    notes = [note for device in bench.devices.values() for note in device.notes]
    return notes + card_notes(bench)


def card_notes(bench: Bench) -> list[str]:
    """The cards and hosts that were cold, passed over or missing."""
    fleet = bench.fleet
    notes = fleet.plans.notes()
    for device, job in bench.failed_warm_ups:
        notes.append(f"{device.name} was not warmed up: {job.shape}: {job.reason}")
    notes += bench.choice.notes()
    notes += absence_notes(fleet)
    unused = [card for card in fleet.cards if not card.trusted or card.state != CardState.READY]
    return notes + [why_no_figure(card) for card in unused]


def absence_notes(fleet: Fleet) -> list[str]:
    """The GPUs that got no slot, and the hosts that did not join."""
    return fleet.unserved + [f"{host} did not join in time" for host in fleet.missing_hosts]


def fault_lines(bench: Bench) -> list[str]:
    """The faults, without the shapes that were merely declined, whose results say so."""
    return [str(each) for each in bench.fleet.incidents if each.verdict != Verdict.INFEASIBLE]


def why_no_figure(card: Card) -> str:
    if not card.trusted:
        return f"{card.device} gave a wrong answer, so it supplies no figure"
    return f"{card.device} is {card.state}: {card.reason or 'not in use'}"
