"""Keeping track of the nodes as they join and leave, and of their GPUs that get no slot."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from fleetsearch.fleet.discovery.census import Census, take_census
from fleetsearch.fleet.discovery.places import Places
from fleetsearch.fleet.hosts import Hosts, Node, Place, Wait
from fleetsearch.records.progress import Watcher

SURVEY_EVERY_S = 1.0
CENSUS_S = 60.0


class Survey:
    """The nodes that are alive, and the censuses that are being taken on them."""

    def __init__(self, hosts: Hosts, places: Places, watcher: Watcher) -> None:
        self.node_ids: set[str] = set()
        self.unserved: list[str] = []  # in words, the GPUs that were seen and got no slot
        self._hosts, self._places, self._watcher = hosts, places, watcher
        self._censuses: list[tuple[Node, Sequence[Place], Wait]] = []
        self._surveyed_s = -math.inf

    def new_places(self) -> list[Place]:
        """Look at the nodes, if that is due, and return the places on those that have joined."""
        if time.monotonic() - self._surveyed_s < SURVEY_EVERY_S:
            return []
        nodes = self._hosts.nodes()
        places = self._places.survey(nodes)
        joined = [node for node in nodes if node.id not in self.node_ids]
        self.node_ids, self._surveyed_s = set(places), time.monotonic()
        for node in joined if self._places.needs_census else ():
            if self._places.machine:
                self._compare(node, take_census(), places[node.id])
            else:
                wait = Wait(self._hosts.ask(node, take_census), CENSUS_S)
                self._censuses.append((node, places[node.id], wait))
        return [place for node in joined for place in places[node.id]]

    @property
    def tasks(self) -> list[Any]:
        """The tasks of the censuses that are under way."""
        return [wait.task for _, _, wait in self._censuses]

    def collect(self, results: Mapping[Any, Any]) -> None:
        """Take in the censuses that are among these tasks' results, and give up the late ones."""
        for node, places, wait in list(self._censuses):
            if wait.task in results or time.monotonic() > wait.deadline:
                self._censuses.remove((node, places, wait))
                if isinstance(census := results.get(wait.task), Census):
                    self._compare(node, census, places)

    def name_unserved(self, problem: str) -> None:
        if problem not in self.unserved:
            self.unserved.append(problem)
            self._watcher.note(problem)

    def _compare(self, node: Node, census: Census, places: Sequence[Place]) -> None:
        if problem := self._places.unserved(node, census, places):
            self.name_unserved(problem)
