"""A file of tables: each header, wherever it is, and the rows below with their line numbers."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from fleetsearch.records.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

MAX_BYTES = 512 * 2**20
MAX_ROWS = 1_000_000
MAX_LINE = 65_536
HEADER_WITHIN = 100
_DELIMITERS = ",;\t| "  # spaces come last, since a title may have "m n k" among its words
_TOTAL = re.compile(r"\s*(grand |sub-?)?totals?:?\s*", re.I)  # its sums would pass for a shape
_COMMENT = re.compile(r"\s*#(?!(N/A|[A-Z/0]+[!?]|#+)$)")  # #REF! and #### are broken cells
_NUMERIC = re.compile(r"[\W_]*\d")
_SOLUTION = re.compile(r"^\[\d+\]:")  # hipblaslt-bench numbers each header
_UNIT = re.compile(r"(?<=\w) ?[(\[]([^\d()\[\]]*)[)\]]$")
_MULTIPLE = re.compile(r"\b(k|ki|thousands?|millions?)\b")


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_bytes(path: Path, most: int) -> bytes:
    with opened(path) as file:
        return read_on(path, b"", file, most)


def read_on(path: Path, start: bytes, file: BinaryIO, most: int = MAX_BYTES) -> bytes:
    """The whole of a file or pipe whose start has been read."""
    data = b"" if (size := path.stat().st_size) > most else start + file.read(most + 1)
    if max(size, len(data)) > most:
        raise InputError(f"{path} is larger than the limit of {most // 2**20} MiB")
    return data


class Sheet:
    """The tables that have the required columns. `header` is that of the one being read."""

    def __init__(
        self,
        source: "str | Path | DataFrame",
        required: Sequence[str],
        most_rows: int = MAX_ROWS,
        data: bytes | None = None,
    ) -> None:
        self._required, self._most_rows, self._count = required, most_rows, 0
        self.notes: list[str] = []
        self.chatty = False  # a program wrote it, with lines of its own among the rows
        if isinstance(source, str | Path):
            self.name, suffix = str(source), Path(source).suffix.lower()
            data = read_bytes(Path(source), MAX_BYTES) if data is None else data
            self._typed = suffix in (".json", ".parquet")
            data = self._as_csv(self._frame(data, suffix)) if self._typed else data
        else:
            self.name, self._typed = "the DataFrame", True
            data = self._as_csv(source)
        if data.count(b"\n") > 2 * MAX_ROWS + HEADER_WITHIN:  # allows an empty line after each row
            raise self._too_long()
        lines = self._lines(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace"))
        top = list(islice(lines, HEADER_WITHIN))
        self._skipped, self.delimiter, self.header = self._find_header(top)
        above = (_cells(line, self.delimiter) for line in top[: self._skipped - 1])
        self.titles = {_outline(row) for row in above if any(map(str.isalpha, "".join(row)))}
        below = chain(top[self._skipped :], lines)
        self._reader = csv.reader(
            below, delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        self._row_line, self._unread = self._skipped, True

    def column(self, *names: str) -> int | None:
        """The place of the column that has one of these names. Only letters and digits count."""
        places = _places(self.header, names)
        if len(places) > 1:
            raise self.error(f"more than one column is named {' or '.join(self._named(places))}")
        return places[0] if places else None

    def unit(self, place: int) -> str:
        found = _UNIT.search(self.header[place])
        return found[1].strip() if found else ""

    def error(self, problem: str) -> InputError:
        """An error that names the row that is being read."""
        where = f"row {self._row_line - 1}" if self._typed else f"line {self._row_line}"
        return InputError(f"{self.name}, {where}: {problem}")

    def tables(self) -> Iterator[Iterator[list[str]]]:
        """For each header that differs from the last, its rows, which are as wide as it is."""
        while self._unread:
            self._unread = False
            yield self._rows()

    def _rows(self) -> Iterator[list[str]]:
        width, sizes = len(self.header), [self.column(name) or 0 for name in self._required]
        texts: list[tuple[int, list[str]]] = []  # what the lines since the last row hold
        after_gap = foreign = False
        for row in self._numbered():
            usual = len(row) == width and row[sizes[0]].isdigit()
            if usual or self._holds_sizes(row, sizes):
                if texts and not foreign:
                    foreign = after_gap and _heads(texts[-1][1], row)
                    if not foreign:
                        yield self._misplaced(*texts[0])
                    where = f"the table at line {texts[-1][0]}"
                    self.notes.append(f"{where} was not read: it has no columns m, n and k")
                texts, after_gap = [], False
                if not foreign and (row[0].isdigit() or not _TOTAL.fullmatch(row[0])):
                    self._count += 1
                    if self._count > self._most_rows:
                        raise self._too_long()
                    yield row if usual else self._fitted(row)
            elif self._is_header(names := _names(row, self.delimiter), _is_comment(row)):
                texts, foreign = [], False
                if names != self.header:
                    self.header, self._unread = names, True
                    return
            elif all(map(_is_rule, row)):
                after_gap = after_gap or not texts
            elif not (self.chatty or foreign or self._is_aside(row)):
                texts.append((self._row_line, row))
        if texts and not after_gap:
            yield self._misplaced(*texts[0])
        if texts:
            self.notes.append(f"the text from line {texts[0][0]} on has no sizes, and was not read")

    def _numbered(self) -> Iterator[list[str]]:
        reader = self._reader
        self._row_line = self._skipped + reader.line_num + 1
        try:
            for row in reader:
                yield row
                self._row_line = self._skipped + reader.line_num + 1
        except csv.Error as error:
            raise self.error(f"a quotation mark is out of place ({error})") from error

    def _holds_sizes(self, row: list[str], sizes: list[int]) -> bool:
        """Whether a row is meant as one of the table's, good or bad."""
        numeric = [at < len(row) and bool(_NUMERIC.match(row[at])) for at in sizes]
        if not any(numeric):
            return False
        if all(numeric) and _filled(row) == len(self.header):
            return not (0 in sizes and _is_comment(row))  # a row's name may start with #
        if self.chatty:
            return numeric[0] and row[sizes[0]].strip().isdigit()
        return not self._is_aside(row)

    def _is_aside(self, row: list[str]) -> bool:
        """Whether a row is a comment, a total, or a title again."""
        return _is_comment(row) or bool(_TOTAL.fullmatch(row[0])) or _outline(row) in self.titles

    def _is_header(self, names: list[str], commented: bool) -> bool:
        if commented:  # it may only describe the columns
            return names == self.header
        return all(_places(names, [name]) for name in self._required)

    def _misplaced(self, line: int, row: list[str]) -> list[str]:
        """Text among the rows, handed on so that its cells are refused by name."""
        self._row_line = line
        return self._fitted(row)

    def _fitted(self, row: list[str]) -> list[str]:
        cells, width = _filled(row), len(self.header)
        # Between spaces, an empty cell would shift the others into the wrong columns.
        if (cells > width and not self.chatty) or (self.delimiter == " " and cells < width):
            raise self.error(f"{cells} cells, under a header of {width}")
        return (row + [""] * width)[:width]

    def _named(self, places: list[int]) -> list[str]:
        return list(dict.fromkeys(self.header[at] for at in places))

    def _too_long(self) -> InputError:
        return InputError(f"{self.name} has more than the limit of {self._most_rows:,} rows")

    def _lines(self, file: io.TextIOWrapper) -> Iterator[str]:
        number = 0
        while line := file.readline(MAX_LINE + 1):
            number += 1
            if len(line) > MAX_LINE:
                raise InputError(f"{self.name}, line {number}: longer than {MAX_LINE:,} characters")
            yield line

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        required = self._required
        nearest: list[str] = []
        # NumPy writes the header as a comment, but a comment may also describe the real header.
        numbered = sorted(enumerate(lines, 1), key=lambda each: _is_comment([each[1]]))
        for delimiter in _DELIMITERS:
            for number, line in numbered:
                names = _names(_cells(line, delimiter), delimiter)
                found = [name for name in required if _places(names, [name])]
                if len(found) == len(required):
                    return number, delimiter, names
                nearest = max(nearest, found, key=len)
        if len(nearest) > 1:
            missing = ", ".join(name for name in required if name not in nearest)
            raise InputError(f"{self.name} has no column named {missing}")
        raise InputError(
            f"{self.name} needs a header that names the columns {', '.join(required)} "
            f"in its first {HEADER_WITHIN} lines, and must be saved as CSV in UTF-8"
        )

    def _frame(self, data: bytes, suffix: str) -> "DataFrame":
        """Read the other two formats that fleetsearch writes, or what `measure --json` prints."""
        import pandas as pd
        from pyarrow import ArrowException, BufferReader, parquet

        try:
            if suffix == ".json":
                rows = json.loads(data)
                rows = rows.get("measurements", rows) if isinstance(rows, dict) else rows
                return pd.DataFrame(rows, dtype=object)
            file = parquet.ParquetFile(BufferReader(data))
            if file.metadata.num_rows <= self._most_rows:
                return file.read().to_pandas()
        except (ValueError, TypeError, OSError, RecursionError, ArrowException) as error:
            raise InputError(f"{self.name} is not a table of rows: {error}") from error
        raise self._too_long()

    def _as_csv(self, frame: "DataFrame") -> bytes:
        if len(frame) > self._most_rows:
            raise self._too_long()
        return str(frame.to_csv(index=False)).encode(errors="replace")


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _is_comment(row: list[str]) -> bool:
    return bool(row and _COMMENT.match(row[0]))


def _is_rule(cell: str) -> bool:
    return not cell.strip(" \t\xa0-=:+|`\x1a")


def _filled(row: list[str]) -> int:
    """A row's length without the empty cells at its end."""
    return len(row) - next((i for i, cell in enumerate(reversed(row)) if cell.strip()), len(row))


def _heads(heading: list[str], row: list[str]) -> bool:
    """Whether the text names each column in which the row has a number."""
    pairs = zip_longest(heading, row, fillvalue="")
    return all(name.strip() for name, cell in pairs if _NUMERIC.match(cell))


def _outline(row: list[str]) -> str:
    """A title's words, whatever numbers are among them."""
    return re.sub(r"\d+", "0", " ".join(" ".join(row).lower().split()))


def _names(row: list[str], delimiter: str) -> list[str]:
    names: list[str] = []
    for cell in row:
        name = _SOLUTION.sub("", cell.strip()).strip("\ufeff\u200b#:'\" ").lower()
        if delimiter == " " and names and name.startswith(("(", "[")):  # the unit of the last
            names[-1] += f" {name}"
        else:
            names.append(name)
    return names[: _filled(names)]


def _places(header: list[str], names: Sequence[str]) -> list[int]:
    """The columns with these names. A heading with a unit counts only where none is without."""
    plain = ["" if _MULTIPLE.search(name[1:]) else _UNIT.sub("", name) for name in header]
    for headings in header, plain:
        keys = (re.sub(r"(?<=[^\W_])[ _.-]+", "", name) for name in headings)
        if places := [at for at, key in enumerate(keys) if key in names]:
            return places
    return []
