"""The `studies` command."""

from fleetsearch.cli.options import Json, StorageUrl
from fleetsearch.cli.output import print_json, print_table
from fleetsearch.cli.progress import printable
from fleetsearch.commands import studies as api
from fleetsearch.records.text import rate
from fleetsearch.storage.names import DEFAULT_STORAGE

HEADER = "name", "kind", "created", "measured on", "trials", "burst", "sustained"


def studies(storage: StorageUrl = DEFAULT_STORAGE, json: Json = False) -> None:
    """List the stored studies, oldest first."""
    found = api.studies(storage=storage)
    if json:
        print_json({"studies": found})
    elif not found:
        print("There is no study in this database.")
    else:
        print_table(HEADER, map(_cells, found), left=4)
        for each in found:
            if each.problem:
                print(printable(f"Note: {each.problem}"))


def _cells(study: api.Stored) -> list[object]:
    if not study.created:
        return [study.name, "damaged" if study.damaged else "too new", *"-----"]
    kind = study.kind if study.stop_reason else f"{study.kind} (unfinished)"
    rates = (rate(each) if each else "-" for each in (study.burst_tflops, study.sustained_tflops))
    created = f"{study.created.astimezone():%Y-%m-%d %H:%M}"
    return [study.name, kind, created, study.label, study.trials, *rates]
