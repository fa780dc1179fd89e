"""A user's backend, in a file beside its neighbour `modelled.py`. Neither is on any host."""

import json
import socket
import time
from dataclasses import replace
from pathlib import Path

from modelled import Model, ModelledGpu

import fleetsearch

FOLDER = Path("/tmp/cards")  # each host's own: the tests steer its cards and read their log there


class Cards(ModelledGpu):
    def __init__(self, setup, index):
        faults = json.loads((FOLDER / "faults").read_text())
        super().__init__(setup, index, Model(folder=str(FOLDER), faults=faults))

    def describe(self):
        uuid = f"GPU-{socket.gethostname()}-{self.index}"
        edition = getattr(fleetsearch, "EDITION", "installed")
        return replace(super().describe(), uuid=uuid, model=f"Card, {edition} code")

    def prepare(self, shape, layout, seed):
        time.sleep(3 * (FOLDER / "slow").exists())
        return super().prepare(shape, layout, seed)
