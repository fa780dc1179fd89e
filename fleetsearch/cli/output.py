"""Results on standard output."""

import shlex
from collections.abc import Iterable, Sequence

from fleetsearch.cli.progress import printable
from fleetsearch.cli.streams import use_utf8_output
from fleetsearch.storage.names import DEFAULT_STORAGE


def print_json(document: object) -> None:
    import msgspec

    from fleetsearch.records.json_text import to_json

    use_utf8_output()
    print(msgspec.json.format(to_json(document), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print aligned columns that never wrap. The first `left` are text, and the rest numbers."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        pairs = enumerate(zip(row, widths, strict=True))
        print(
            "  " + "  ".join(c.ljust(w) if i < left else c.rjust(w) for i, (c, w) in pairs).rstrip()
        )


def print_with_reasons(
    header: Sequence[str], rows: Sequence[Sequence[object]], left: int, last: str = "reason"
) -> None:
    """Print a table with one more column, `last`, which is text and so aligned to the left."""
    width = max(len(str(row[-1])) for row in ([last], *rows))
    padded = [[*row[:-1], str(row[-1]).ljust(width)] for row in rows]
    print_table([*header, last.ljust(width)], padded, left)


def print_next_steps(study: str, storage: str) -> None:
    from fleetsearch.storage.database import shown_url

    url = shlex.quote(shown_url(storage))
    where = "" if storage == DEFAULT_STORAGE else f" --storage {url}"
    print(f"\nReport:     fleetsearch report --study {shlex.quote(study)}{where}")
    print(f"Dashboard:  optuna-dashboard {url}")
