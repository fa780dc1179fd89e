"""`fleetsearch report`."""

from pathlib import Path
from typing import TYPE_CHECKING

from fleetsearch.storage.names import DEFAULT_STORAGE
from fleetsearch.tables.replacing import check_writable, replacing

if TYPE_CHECKING:
    from fleetsearch.records.study import Study

DEFAULT_REPORT = Path("fleetsearch-report.html")


def report(
    study: "str | Study | None" = None,
    *,
    storage: str = DEFAULT_STORAGE,
    out: str | Path = DEFAULT_REPORT,
) -> Path:
    """Write a study as one self-contained page: the named one, or the newest. Returns its path.

    Measured roofs for a search's roofline plot are looked for in `storage`.
    """
    from fleetsearch.reports.page.render import render
    from fleetsearch.storage.studies import load_study

    check_writable(out, (".html", ".htm"))
    found = load_study(study, storage) if study is None or isinstance(study, str) else study
    page = render(found, storage)
    with replacing(out) as draft:
        draft.write_text(page, "utf-8", "replace")
    return Path(out)
