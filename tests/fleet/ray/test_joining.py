"""Joining a cluster whose head fails to start a server for the client."""

import pytest

from fleetsearch.fleet.discovery.cluster import Address, Cluster
from fleetsearch.fleet.ray import join
from fleetsearch.records.errors import RunError

FORK_RACE = "RuntimeError: Starting Ray client server failed. See ray_client_server_23004.err"


@pytest.fixture
def errors(monkeypatch):
    """What the next attempts to connect raise."""
    waiting = []

    def connect(*_):
        if waiting:
            raise ConnectionAbortedError(waiting.pop(0))

    monkeypatch.setattr(join, "_knock", lambda _: None)
    monkeypatch.setattr(join, "_connect", connect)
    return waiting


def joined():
    with join.join(Cluster(Address("127.0.0.1", 10001, client=True)), None):
        return True


def test_a_server_that_dies_as_it_starts_is_tried_again(errors):
    errors += [FORK_RACE] * (join.CLIENT_TRIES - 1)
    assert joined()
    assert errors == []


@pytest.mark.parametrize("said", [[FORK_RACE] * join.CLIENT_TRIES, ["another error"]])
def test_it_is_not_tried_for_ever_nor_after_another_error(errors, said):
    errors += [*said, "never reached"]
    with pytest.raises(RunError, match=said[-1]):
        joined()
    assert errors == ["never reached"]
