"""How a command follows what the fleet does, beyond the ends of its own jobs."""

from fleetsearch.records.study import Card, Incident


class Observer:
    """A listener for `Fleet.observed_by`. This one ignores everything."""

    def card_opened(self, card: Card) -> None:
        """Called when a card has opened, before it takes any job."""

    def fault_changed(self, incident: Incident) -> None:
        """Called for each fault, and again when it gets its verdict."""

    def step(self) -> None:
        """Called on each turn of the fleet's loop, after the jobs that ended have been handled."""
