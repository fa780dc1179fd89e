"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fleetsearch.fleet.options import DTYPES, KERNELS, FleetOptions
from fleetsearch.records.backend_traits import BUILT_IN


def _sizes(name: str) -> Any:
    return Option(f"--{name}", metavar="SIZES", help="START:STOP:STEP, one size, or a comma list.")


M = Annotated[str | None, _sizes("m")]
N = Annotated[str | None, _sizes("n")]
K = Annotated[str | None, _sizes("k")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
StorageUrl = Annotated[str, Option(metavar="URL", help="An SQLite or PostgreSQL database.")]
Peak = Annotated[float | None, Option(help="The device's dense peak in TFLOP/s.")]
Bandwidth = Annotated[float | None, Option(help="The device's memory bandwidth in GB/s.")]
ShapesFile = Annotated[
    Path | None, Option(help="A table with m, n and k, or a tool's log.", metavar="FILE")
]
Name = Annotated[str | None, Option("--name", help="Store it under this name.")]
Dtypes = Annotated[
    str | None, Option(help=f"One type or several: {', '.join(DTYPES)}.", metavar="LIST")
]


def _fleet_options(
    backend: Annotated[
        str | None, Option(help=f"{', '.join(BUILT_IN)}, or module:name.", metavar="NAME")
    ] = None,
    dtype: Annotated[str | None, Option(help=f"{', '.join(DTYPES)}.", metavar="TYPE")] = None,
    kernel: Annotated[
        str | None, Option(help=f"Force a numba kernel: {', '.join(KERNELS)}.", metavar="FAMILY")
    ] = None,
    command: Annotated[
        str | None, Option(help="The command backend's program: 'prog {m} {n} {k}'.")
    ] = None,
    table: Annotated[Path | None, Option(help="The replay backend's m,n,k,seconds file.")] = None,
    address: Annotated[str | None, Option(help="Join this Ray cluster.")] = None,
    local: Annotated[bool, Option("--local", help="Use this machine only.")] = False,
    devices: Annotated[
        str | None, Option(help="Which devices, by index or UUID.", metavar="LIST")
    ] = None,
    slots: Annotated[
        int | None, Option(help="Devices a host has, for the command and replay backends.")
    ] = None,
    trial_timeout: Annotated[
        float | None, Option(help="In place of the shape's own deadline.", metavar="SECONDS")
    ] = None,
    reset_command: Annotated[
        str | None, Option(help="Run on a quarantined card's host: 'prog {device} {uuid}'.")
    ] = None,
    wait: Annotated[
        float, Option(help="How long to wait for a cluster's hosts.", metavar="SECONDS")
    ] = FleetOptions.wait,
) -> None:
    """The options that choose devices and backends. Only this signature is used."""


def with_fleet_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options of FleetOptions to a command, which finds them in `context.params`."""
    own = list(inspect.signature(function).parameters.values())
    names = {parameter.name for parameter in own}
    shared = [
        p for p in inspect.signature(_fleet_options).parameters.values() if p.name not in names
    ]

    @functools.wraps(function)
    def command(**values: Any) -> None:
        function(**{name: values[name] for name in names})

    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    command.__annotations__ = _fleet_options.__annotations__ | function.__annotations__
    return command
