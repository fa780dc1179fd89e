"""`fleetsearch advise`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast, get_args

from fleetsearch.commands.advise.blocks import Split
from fleetsearch.commands.advise.candidates import Neighbours, parse_tolerance
from fleetsearch.commands.advise.config import architecture
from fleetsearch.commands.advise.config_file import read_config
from fleetsearch.commands.advise.fields import OPTIONS, whole_number
from fleetsearch.commands.advise.records import Advice, Listing
from fleetsearch.commands.advise.transformer import Transformer
from fleetsearch.commands.advise.workload import OneProduct, Workload
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.checks import check_choice, check_positive
from fleetsearch.records.errors import InputError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.records.sizes import parse_sizes

DEFAULT_TOKENS = 8192
MOST_TOKEN_COUNTS = 16


def advise(
    *,
    config: str | Path | Mapping[str, Any] | None = None,
    hidden: int | None = None,
    mlp: int | None = None,
    vocab: int | None = None,
    heads: int | None = None,
    kv_heads: int | None = None,
    layers: int | None = None,
    gated: bool | None = None,
    fused: bool = False,
    tokens: int | str | Iterable[int] | None = None,
    tp: int | None = None,
    ep: int | None = None,
    inference: bool = False,
    m: int | None = None,
    n: int | None = None,
    k: int | None = None,
    layout: str | None = None,
    tolerance: str | float = "5%",
    peak: float | None = None,
    bandwidth: float | None = None,
    list: bool = False,
    watcher: Watcher | None = None,
    **fleet: Any,
) -> list[Advice] | Listing:
    """Find sizes near a model's, or one product's, that run faster: an Advice a device model.

    The arguments are the command's options; `config` may also be the parsed JSON, and `fleet`
    takes the options of FleetOptions. A RunError or KeyboardInterrupt carries the advice so far
    as `results`. With `list` nothing is timed, and the result is a Listing.
    """
    share = parse_tolerance(tolerance)
    check_choice("layout", layout, get_args(Layout))
    check_positive(peak=peak, bandwidth=bandwidth)
    options = FleetOptions(**fleet)
    named = zip(OPTIONS, (hidden, mlp, vocab, heads, kv_heads, layers), strict=True)
    given = {name: value for name, value in named if value is not None}
    workload: Workload
    if (m, n, k) != (None, None, None):
        of_a_model = any(each is not None for each in (config, tokens, tp, ep, gated))
        if None in (m, n, k) or of_a_model or given or fused or inference:
            raise InputError("for one product give all of --m, --n and --k, and no model options")
        sides = (whole_number(f"--{name}", v) for name, v in zip("mnk", (m, n, k), strict=True))
        workload = OneProduct(Shape(*sides), cast(Layout, layout or "nt"))
    elif config is None and not given:
        raise InputError("give --config FILE, or --hidden and the other sizes, or --m, --n and --k")
    elif layout:
        raise InputError("--layout is for one product: a model's products have their own")
    else:
        counts = _token_counts(DEFAULT_TOKENS if tokens is None else tokens)
        split = Split(
            whole_number("--tp", 1 if tp is None else tp),
            whole_number("--ep", 1 if ep is None else ep),
        )
        if isinstance(config, str | Path):
            config = read_config(config, (watcher or Watcher()).note)
        workload = Transformer(architecture(config, given, gated, fused), counts, split, inference)
    neighbours = Neighbours(workload, share)
    if list:
        return _listing(neighbours)

    from fleetsearch.commands.advise.run import run_advise

    return run_advise(neighbours, options, layout, peak, bandwidth, watcher)


def _token_counts(tokens: int | str | Iterable[int]) -> tuple[int, ...]:
    if isinstance(tokens, int | float):
        return (whole_number("--tokens", tokens),)
    if len(counts := parse_sizes("tokens", tokens)) > MOST_TOKEN_COUNTS:
        raise InputError(f"--tokens has {len(counts)} counts: the limit is {MOST_TOKEN_COUNTS}")
    return tuple(counts)


def _listing(neighbours: Neighbours) -> Listing:
    workload = neighbours.workload
    sizes, padded = workload.sizes, neighbours.divisible()
    uneven = [
        f"{name} {size} does not divide among the devices: the largest shard is listed."
        for name, size in sizes.items()
        if padded[name] != size
    ]
    return Listing(
        sizes,
        workload.parameters(sizes),
        workload.parameters(sizes, active=True),
        workload.uses(sizes),
        list(workload.left_out),
        workload.notes + uneven,
    )
