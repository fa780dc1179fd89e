"""`ray start`, with every GPU and MIG slice of this host, and whatever ails its card 0.

Usage: python -m fleetsearch.fleet.start_node ray start [OPTIONS]
"""

import os
import sys
from contextlib import suppress

from fleetsearch.backends.nvidia.nvml import local_gpus
from fleetsearch.fleet.discovery.machine import MASK, translate_amd_mask
from fleetsearch.records.errors import RunError


def offer_every_gpu() -> dict[str, str]:
    """The variables that name every GPU to Ray, unless the host's own have chosen already."""
    with suppress(RunError):  # with no working driver Ray finds no GPU, and a run says so
        units = [unit for gpu in local_gpus() for unit in gpu.units]
        if units and MASK not in os.environ:
            return {MASK: ",".join(units)}
    return {}


def main(words: list[str]) -> None:
    if words[:2] != ["ray", "start"]:  # `ray up` looks for these words in its commands
        sys.exit(__doc__)
    options = words[2:]
    translate_amd_mask()
    if variables := offer_every_gpu():
        os.environ.update(variables)
        options = [f"--num-gpus={len(variables[MASK].split(','))}", *options]
    from fleetsearch.fleet.ray import internals

    with internals.guarded_detection():
        internals.ray_command(["start", *options])


if __name__ == "__main__":
    main(sys.argv[1:])
