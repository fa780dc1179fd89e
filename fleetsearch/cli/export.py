"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fleetsearch.cli.options import Json, StorageUrl
from fleetsearch.cli.progress import printable
from fleetsearch.cli.report import StoredStudy
from fleetsearch.cli.streams import use_utf8_output
from fleetsearch.records.checks import check_choice
from fleetsearch.reports import EXPORTED_ROWS
from fleetsearch.storage.names import DEFAULT_STORAGE


def export(
    study: StoredStudy = None,
    storage: StorageUrl = DEFAULT_STORAGE,
    out: Annotated[
        Path | None,
        Option(help="A .csv, .json, .parquet or .md file.  [default: print CSV]", metavar="FILE"),
    ] = None,
    rows: Annotated[
        str | None,
        Option(
            help="trials or faults; a search's headline or summary; an audit's cards; a roofline's "
            "compute or transfers.  [default: trials, cards or compute]",
            metavar="WHAT",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Write a stored study as a table. Needs no GPU."""
    check_choice("rows", rows, EXPORTED_ROWS)  # before pandas loads
    from fleetsearch.cli.output import print_json
    from fleetsearch.reports import export as api
    from fleetsearch.storage.studies import load_study
    from fleetsearch.tables.result_files import csv_text

    found = load_study(study, storage)
    frame = api.export(
        found.name if rows == "summary" else found, storage=storage, out=out, rows=rows
    )
    if json:
        about = {"study": found.name, "label": found.info.label, "out": out and str(out)}
        print_json(about | {"rows": frame.to_dict("records")})
    elif out:
        print(printable(f"Wrote {out}: {len(frame)} rows of {found.name} ({found.info.label})"))
    else:
        use_utf8_output()
        print(csv_text(frame), end="")
