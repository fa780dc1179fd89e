"""The Python function of `fleetsearch audit`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleetsearch.commands.audit.request import AuditRequest
from fleetsearch.commands.shape_options import plain_shapes
from fleetsearch.fleet.options import FleetOptions
from fleetsearch.records.errors import InputError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.sizes import SizesOption
from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.named_shapes import Shapes

if TYPE_CHECKING:
    from fleetsearch.commands.audit.files import OutFiles
    from fleetsearch.records.audit import Audit

MAX_SHAPES = 16

Paths = str | Path | Iterable[str | Path]


def audit(
    *,
    m: SizesOption | None = None,
    n: SizesOption | None = None,
    k: SizesOption | None = None,
    shapes: Shapes | None = None,
    study: str | None = None,
    expect: int | None = None,
    baseline: "str | Path | Audit | None" = None,
    min_tflops: float | None = None,
    peak: float | None = None,
    time: float | None = None,
    quick: bool = False,
    strict: bool = False,
    merge: Paths | None = None,
    out: Paths | None = None,
    name: str | None = None,
    storage: str = DEFAULT_STORAGE,
    watcher: Watcher | None = None,
    **fleet: Any,
) -> "Audit":
    """Load every card at once, and return a verdict for each. A failed audit raises nothing.

    The arguments are the command's options; `fleet` takes those of FleetOptions, and `merge` the
    files to judge as one fleet. A RunError or KeyboardInterrupt that comes once cards were found
    carries the audit so far as `results`.
    """
    sources, targets = None if merge is None else _paths(merge), _paths(out or ())
    if both := set(map(os.path.realpath, targets)) & set(map(os.path.realpath, sources or ())):
        raise InputError(f"--out {both.pop()} is one of the files to merge")
    # Before the other options are checked: a nightly job with a bad one must not look well.
    files = _begin(targets) if targets else None
    sides, options = {"m": m, "n": n, "k": k}, FleetOptions(**fleet)
    given, options = plain_shapes(sides, shapes, MAX_SHAPES, study, name, options, watcher)
    request = AuditRequest(
        options=options,
        shapes=given,
        study=study,
        expect=expect,
        baseline=baseline,
        min_tflops=min_tflops,
        peak=peak,
        time=time,
        quick=quick,
        strict=strict,
        merge=sources,
        name=name,
        storage=storage,
    )

    from fleetsearch.commands.audit.auditor import Auditor

    return Auditor(request, files or _begin([]), watcher or Watcher()).run()


def _paths(given: Paths) -> list[Path]:
    return [Path(given)] if isinstance(given, str | Path) else list(map(Path, given))


def _begin(targets: list[Path]) -> "OutFiles":
    from fleetsearch.commands.audit.auditor import STILL_RUNNING, unfinished
    from fleetsearch.commands.audit.files import OutFiles

    files = OutFiles(targets)
    files.write_gauges(unfinished(STILL_RUNNING))
    return files
