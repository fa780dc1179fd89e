"""Jobs that time several products in turns on one device, so that drift favours none."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from fleetsearch.model.device import Device
from fleetsearch.model.faults import DeviceError, Fault, FaultKind
from fleetsearch.model.results import Gemm, Measurement
from fleetsearch.worker import work
from fleetsearch.worker.session import Session

Method = Literal["quick", "burst", "sustained"]


_METHODS: dict[Method, Callable[[Session, Gemm], Measurement | Fault]] = {
    "quick": work.trial,
    "burst": work.burst,
    "sustained": work.sustain,
}


def open_backends(session: Session, names: Sequence[str]) -> dict[str, Device | Fault]:
    """Open and build each. One that cannot run here does not stop the node."""
    return {name: work.or_refusal(session, partial(work.describe, session, name)) for name in names}


def take_turns(
    session: Session, gemms: Sequence[Gemm], rounds: int, method: Method
) -> dict[Gemm, list[Measurement] | Fault]:
    """One sample of each product a round, or the reason why its backend declines it."""
    samples: dict[Gemm, list[Measurement]] = {gemm: [] for gemm in gemms}
    refused: dict[Gemm, Fault] = {}
    for turn in range(rounds):
        for gemm in gemms[:: -1 if turn % 2 else 1]:
            if gemm in refused:
                continue
            result = work.or_refusal(session, partial(_METHODS[method], session, gemm))
            if isinstance(result, Measurement):
                samples[gemm].append(result)
            elif gemm == gemms[0] and result.kind == FaultKind.INFEASIBLE:
                # The job is named for this shape. If it passed, the shape could become a control.
                raise DeviceError(result.kind, result.message, result.code)
            else:
                refused[gemm] = result
    session.health()
    return {gemm: refused.get(gemm) or samples[gemm] for gemm in gemms}
