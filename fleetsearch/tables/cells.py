"""Values as spreadsheets write them. Each parser raises ValueError with the end of a sentence."""

import re
from decimal import Decimal

from fleetsearch.records.shape import MAX_SIDE

SHORTEST_S, LONGEST_S = 1e-15, 1e9
_NO_VALUE = frozenset({"", "-", "na", "n/a", "#n/a", "null", "none"})
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019_\s])\d{3}(?:\1\d{3})*(?!\1)([.,]0+)?", re.A)
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?", re.A)
_MOST_CHARACTERS = 64
_TRANSPOSED = "t", "c", "1", "true", "yes", "y"  # C conjugates too, which real numbers do not feel
_PLAIN = "n", "0", "false", "no"


def _plain(cell: str) -> str:
    """A cell without odd spaces, or the marks by which a spreadsheet keeps it as text."""
    text = " ".join(cell.split()).removeprefix("'")
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def parse_size(cell: str, delimiter: str) -> int:
    """A whole number. The file's delimiter shows whether a point or a comma groups thousands."""
    text = _plain(cell)
    if delimiter == "," and re.fullmatch(r"0\d\d", text):
        raise ValueError("which looks like the end of a number: write sizes without commas")
    if grouped := _GROUPED.fullmatch(text):
        mark, decimals = grouped.groups()
        one_mark = mark in ".," and not decimals and text.count(mark) == 1
        if one_mark and (mark == "." if delimiter == "," else text.endswith("000")):
            raise ValueError("which can be read two ways: write it in digits alone")
        text = text.removesuffix(decimals or "").replace(mark, "")
    if len(text) <= _MOST_CHARACTERS and _NUMBER.fullmatch(text):
        value = Decimal(text.replace(",", "."))
        if 1 <= value <= MAX_SIDE and value == int(value):
            if int(value.as_tuple().exponent) > 0:  # a spreadsheet shows 1024 as 1.02E+03
                raise ValueError("which may have been rounded: write it in digits alone")
            return int(value)
    raise ValueError(f"not a whole number from 1 to {MAX_SIDE}")


def parse_time(cell: str, delimiter: str) -> float | None:
    """Seconds, with a decimal point or comma. None where the cell says that there is no time."""
    if len(cell) > _MOST_CHARACTERS or "," in cell or not _NUMBER.fullmatch(cell):
        cell = _plain(cell).replace("\u2212", "-")
        if cell.lower() in _NO_VALUE:
            return None
        if delimiter != ";" and re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
            raise ValueError("which can be read two ways: write it with a decimal point")
        readable = len(cell) <= _MOST_CHARACTERS and _NUMBER.fullmatch(cell)
        cell = cell.replace(",", ".") if readable else "nan"
    if not SHORTEST_S < (seconds := float(cell)) < LONGEST_S:
        raise ValueError("not a positive number of seconds; leave it empty if there is no time")
    return seconds


def parse_transposed(cell: str) -> bool:
    text = _plain(cell).lower().rpartition("op_")[2].removesuffix(".0")
    if text not in _TRANSPOSED + _PLAIN:
        raise ValueError("not N or T, 0 or 1, false or true")
    return text in _TRANSPOSED


def parse_word(cell: str) -> str:
    """A cell's word, which is empty where the cell says that it has no value."""
    text = _plain(cell).lower()
    return "" if text in _NO_VALUE else text
