"""The command that brings a card's fault out again, on its own host."""

import itertools
import shlex
from collections.abc import Sequence

from fleetsearch.commands.audit.verdicts.evidence import is_slice
from fleetsearch.commands.audit.verdicts.peers import FAIL_BELOW
from fleetsearch.hardware.workloads import heavy_shapes
from fleetsearch.records.audit import Audit, CardAudit
from fleetsearch.records.shape import Shape

FEWEST_VOTERS = 3  # cards, for two to outvote one
# These show only beside other cards, or with the neighbours' heat and draw.
_NEED_NEIGHBOURS = {
    *("bits_differ", "bandwidth_below_peers", "hang", "device_error"),
    *("turned_slow", "slow_spell", "slow_repeatedly", "throttled"),
}


def reproduce(card: CardAudit, audit: Audit, expected_tflops: float | None) -> str:
    """The command line that repeats a card's audit.

    `expected_tflops` is the rate of its peers or its past, which becomes the command's floor.
    """
    device, settings = card.device, audit.settings
    codes = {each.code for each in card.findings if each.grade in ("fail", "untested")}
    options = {"backend": audit.backend, "dtype": "" if device.dtype == "unknown" else device.dtype}
    options |= {name: settings.get(name, "") for name in ("kernel", "table", "slots", "time")}
    options |= {name: settings.get(name, "") for name in ("peak", "min_tflops")}
    if expected_tflops and codes & {"rate_below_peers", "rate_below_baseline"}:
        floor = max((1 - FAIL_BELOW) * expected_tflops, float(options["min_tflops"] or 0))
        options["min_tflops"] = f"{floor:.6g}"
    has_no_majority = "bits_differ" in codes and len(audit.cards) < FEWEST_VOTERS
    if "bandwidth_below_baseline" in codes or has_no_majority:
        options["baseline"] = settings.get("baseline", "")
    prefix = ""
    if is_slice(device):
        prefix = f"CUDA_VISIBLE_DEVICES={shlex.quote(device.uuid)} "
    elif not codes & _NEED_NEIGHBOURS and device.kind != "cpu":
        options["devices"] = device.uuid if device.uuid.startswith("GPU-") else str(device.index)
    shapes = audit.shapes.get(device.model, [])
    if shapes and shapes != heavy_shapes(device):
        if sides := _as_sides(shapes):
            options |= sides
        else:
            rows = "".join(f"{m},{n},{k}\\n" for m, n, k in shapes)
            prefix = f"printf 'm,n,k\\n{rows}' > audit-shapes.csv && {prefix}"
            options["shapes"] = "audit-shapes.csv"
    words = ["fleetsearch", "audit", "--local"]
    for name, value in options.items():
        if value:
            words += [f"--{name.replace('_', '-')}", value]
    # The program's own words are never stored, since they may hold a token.
    program = ' --command "$COMMAND"' if "command" in settings else ""
    return f"{prefix}{shlex.join(words)}{program}"


def _as_sides(shapes: Sequence[Shape]) -> dict[str, str] | None:
    """--m, --n and --k, if the shapes are every combination of their sides."""
    sides = [sorted(set(side)) for side in zip(*shapes, strict=True)]
    if set(itertools.product(*sides)) != set(shapes):
        return None
    return {name: ",".join(map(str, side)) for name, side in zip("mnk", sides, strict=True)}
