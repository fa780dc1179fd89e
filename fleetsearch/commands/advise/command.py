"""`fleetsearch advise`."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

from fleetsearch.commands.advise.blocks import Split
from fleetsearch.commands.advise.candidates import Neighbours, parse_tolerance
from fleetsearch.commands.advise.config import architecture
from fleetsearch.commands.advise.config_file import read_config
from fleetsearch.commands.advise.fields import OPTIONS, whole_number
from fleetsearch.commands.advise.records import STAND_INS, Advice, Listing
from fleetsearch.commands.advise.transformer import Transformer
from fleetsearch.commands.advise.workload import OneProduct, Workload
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.checks import check_choice, check_positive
from fleetsearch.records.errors import InputError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.records.sizes import parse_axis

if TYPE_CHECKING:
    from fleetsearch.commands.advise.adviser import Adviser
    from fleetsearch.fleet.connect import Connection
    from fleetsearch.measuring.bench import Bench
    from fleetsearch.records.device import Device

DEFAULT_TOKENS = 8192
MOST_TOKEN_COUNTS = 16
SLOW_ON_A_CPU = 2e10  # operations in one product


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

    from fleetsearch.commands.measure.command import chosen_layout
    from fleetsearch.fleet.connect import Connection

    connection = Connection(options, gpu_backend="cublas")
    chosen_layout(layout, connection)
    return _run(connection, neighbours, peak, bandwidth, watcher)


def _token_counts(tokens: int | str | Iterable[int]) -> tuple[int, ...]:
    if isinstance(tokens, int | float):
        return (whole_number("--tokens", tokens),)
    if len(counts := parse_axis("tokens", tokens)) > MOST_TOKEN_COUNTS:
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


def _run(
    connection: "Connection",
    neighbours: Neighbours,
    peak: float | None,
    bandwidth: float | None,
    watcher: Watcher | None,
) -> list[Advice]:
    from fleetsearch.measuring.run import Run

    advisers: dict[str, Adviser] = {}
    with Run() as run:
        bench = run.connect(connection, watcher, peak_tflops=peak)
        bench.warm_up(bench.open())
        fleet = bench.fleet
        uses = neighbours.workload.uses(neighbours.divisible())
        if (
            max(u.count * u.shape.operations for u in uses) > SLOW_ON_A_CPU
            and fleet.setup.backend == "cpu"
        ):
            fleet.watcher.note("these products will take long on a CPU: try fewer --tokens")
        with run.stoppable():
            left = sorted(bench.devices)
            while left:
                for model in left:
                    device = bench.devices[model]
                    advisers[model] = _adviser(
                        connection, bench, device, neighbours, peak, bandwidth
                    )
                    advisers[model].run()
                # A card that has since given a wrong answer took part in these.
                left = [
                    model
                    for model, each in advisers.items()
                    if each.stopwatch.doubted and fleet.trusted(model)
                ]
        results = [each.advice for each in advisers.values() if not each.stopwatch.doubted]
        run.results = results
        for advice in results:
            advice.notes += [*_caveats(advice, neighbours.workload), *bench.notes()]
            advice.notes += advisers[advice.model].stopwatch.flags()
            advice.faults = bench.faults()
        if not fleet.in_service() or not any(advice.step_s for advice in results):
            whys = [each.reason for advice in results for each in advice.products] or bench.notes()
            run.fail(f"nothing could be measured: {''.join(whys[:1])}")
    return results


def _adviser(
    connection: "Connection",
    bench: "Bench",
    device: "Device",
    neighbours: Neighbours,
    peak: float | None,
    bandwidth: float | None,
) -> "Adviser":
    from fleetsearch.commands.advise.adviser import Adviser
    from fleetsearch.commands.advise.launches import Launches, Lender, find_lender
    from fleetsearch.commands.advise.stopwatch import Stopwatch
    from fleetsearch.hardware.roofline import reason
    from fleetsearch.records.study import StudyInfo

    facts = bench.fleet.setup.backend, device.dtype, device.model, device.kind
    workload, recording = neighbours.workload, connection.recording
    advice = Advice(
        StudyInfo("search", *facts).label,
        *facts,
        neighbours.tolerance,
        present=workload.sizes,
        baseline=workload.sizes,
        notes=workload.notes,
    )
    layout, why = _only_layout(connection, device)
    if isinstance(workload, OneProduct) and not recording:
        layout = workload.layout
    uses = workload.uses(workload.sizes)
    if layout and any(use.layout != layout for use in uses):
        advice.notes.append(f"Every product is timed in layout {layout}, since {why}.")
    recorded = None
    if recording:
        recorded = frozenset(map(Shape._make, recording.rows[:, :3].astype(int).tolist()))
        advice.notes.append("A table's own noise is not known, so there are no intervals.")
    elif device.kind == "gpu":
        advice.notes.append("Times are bursts. A card held at its power limit is slower.")
    lender = Lender(None, device.can)
    by_default = device.kind == "gpu" and not connection.options.named_backend
    if by_default and any(use.ragged and use.count > 1 for use in uses):
        lender = find_lender(bench, device)
    launches = Launches(device.can, lender, layout)
    explain = partial(reason, device=device, peak_tflops=peak, bandwidth_gbs=bandwidth)
    return Adviser(advice, neighbours, Stopwatch(bench, device), launches, explain, recorded)


def _only_layout(connection: "Connection", device: "Device") -> tuple[Layout | None, str]:
    from fleetsearch.commands.measure.command import chosen_layout

    if connection.recording:
        return chosen_layout(None, connection), "a replay table has only one"
    if device.dtype in ("fp8", "int8") and device.kind == "gpu":
        return "nt", f"{device.dtype} operands are transposed to suit; that is not counted"
    if len(layouts := device.can.layouts) < len(get_args(Layout)):
        lack = (
            "--command has no {layout}" if connection.options.command else "the backend lacks one"
        )
        return layouts[0], lack
    return None, ""


def _caveats(advice: Advice, workload: Workload) -> list[str]:
    changed = [name for name, size in advice.recommended.items() if size != advice.present[name]]
    notes = [caveat for name in changed if (caveat := workload.rule(name).caveat)]
    if untimed := [each for each in advice.products if not each.seconds]:
        notes.append(
            f"{len(untimed)} of the products have no time, and are left out of every figure."
        )
    for lender in {each.backend for each in advice.products} - {advice.backend}:
        notes.append(
            f"The {lender} backend timed the grouped products, since {advice.backend} has none "
            "here. Another grouped kernel may favour other widths."
        )
    if any(each.timed_as in STAND_INS for each in advice.products):
        notes.append(
            "This backend cannot launch products together as the model does. A grouped kernel "
            "runs at another rate, and may favour other widths."
        )
    return notes
