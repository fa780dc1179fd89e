"""Which product a table's row names: by our columns, or by those of the tool that wrote it."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import TypeVar

from fleetsearch.records.dtype_names import dtype_name
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Layout, Shape
from fleetsearch.tables.cells import parse_size, parse_transposed, parse_word
from fleetsearch.tables.products import Listed, ProductList
from fleetsearch.tables.sheet import Sheet

T = TypeVar("T")
# A row's type, whether A and B are transposed, whether it is column-major, and its batch.
Kind = tuple[str | None, tuple[bool, bool] | None, bool, int | None]

_BATCH = "batch", "batches", "batchcount"
_DTYPE = "dtype", "datatype", "inputdtype", "indtype"
_LAYOUT = "layout", "trans", "transpose", "transposes"
_TRANSPOSES = "{}t", "trans{}", "transpose{}", "{}trans", "{}transpose", "{}transposed", "op{}"
_OF_TOOLS = "a", "b", "c", "operationkind", "opclass", "computetype", "groupedgemm"
# In many tables M already counts the batch size, and a type is that of a layer.
_DOUBTFUL = {"batchsize": "batch", "bs": "batch", "type": "dtype"}


class ProductColumns:
    """The columns that name products, in the table that the sheet is at."""

    def __init__(self, sheet: Sheet, listing: ProductList) -> None:
        self.sheet, self.listing = sheet, listing
        column, at = sheet.column, {}
        for operand in "ab":
            at[f"trans {operand}"] = column(*(name.format(operand) for name in _TRANSPOSES))
        if "at" in sheet.header and at["trans b"] is None:  # the word, and not a_t
            at["trans a"] = None
        self.tool = self._tool(at["trans a"] is not None)
        operands = column("a") is not None
        at["batch"] = _first(column(*_BATCH), None if operands else column("b"))
        at["dtype"] = _first(column("atype"), column(*_DTYPE), column("precision"))
        at["b_type"] = column("btype")  # beside these two, a d_type is that of the output
        at["layout"] = column(*_LAYOUT)
        if self.tool:
            at |= {name: column(name) for name in _OF_TOOLS}
        self._at = {name: place for name, place in at.items() if place is not None}
        self._say_how_it_is_read()

    def _tool(self, has_transposes: bool) -> str | None:
        sheet = self.sheet
        if None not in (sheet.column("operationkind"), sheet.column("a"), sheet.column("b")):
            return "the CUTLASS profiler"
        if has_transposes and sheet.column("lda") is not None:
            return "hipblaslt-bench"
        marks = sheet.column("precision"), sheet.column("teraflops")
        deepbench = "times" in sheet.titles or marks != (None, None)
        return "DeepBench" if deepbench and sheet.column("at", "atranspose") is not None else None

    def _say_how_it_is_read(self) -> None:
        sheet, note = self.sheet, self.listing.note
        sheet.chatty = self.tool is not None
        if self.tool:
            note(f"read as a table of {self.tool}: where C is column-major, M is its n and N its m")
            return
        if self._at.keys() & {"trans a", "trans b"}:
            note("its transposes are read as those of row-major matrices, with M and N as written")
        for name, ours in _DOUBTFUL.items():
            if ours not in self._at and (at := sheet.column(name)) is not None:
                note(f"the column {sheet.header[at]} is not read: name it {ours} if it is that")

    def products(self, rows: Iterator[list[str]]) -> Iterator[tuple[Listed, list[str]]]:
        """Each row's product. A tool's rows that we cannot time are left out, with a note."""
        m_at, n_at, k_at = (self.sheet.column(name) or 0 for name in "mnk")
        size = partial(parse_size, delimiter=self.sheet.delimiter)
        m, n, k = (cache(partial(parsed, self.sheet, name, size)) for name in "mnk")
        kind_of = cache(lambda *cells: self._kind(dict(zip(self._at, cells, strict=True))))
        places = list(self._at.values())
        for row in rows:
            shape = Shape(m(row[m_at]), n(row[n_at]), k(row[k_at]))
            if kind := kind_of(*[row[at] for at in places]):
                dtype, transposed, column_major, batch = kind
                layout: Layout | None = None
                if transposed:
                    shape, layout = self.listing.oriented(shape, *transposed, column_major)
                yield Listed(shape, dtype, layout, batch), row

    def _kind(self, cells: dict[str, str]) -> Kind | None:
        words = {name: word for name, cell in cells.items() if (word := parse_word(cell))}
        size = partial(parse_size, delimiter=self.sheet.delimiter)
        batch = parsed(self.sheet, "batch", size, cells["batch"]) if "batch" in words else None
        if "operationkind" in cells:
            return self._cutlass(words, batch)
        transposed = self._transposed(words)
        if words.get("groupedgemm", "0") != "0":
            self.listing.note("grouped products were left out")
            return None
        if "dtype" not in words:
            return None, transposed, bool(self.tool), batch
        types = words["dtype"], words.get("b_type", words["dtype"])
        if not self.tool:
            ours, *others = {parsed(self.sheet, "dtype", _dtype, each) for each in types}
            if others:
                raise self.sheet.error("A and B have different types, which cannot be timed")
            return ours, transposed, False, batch
        dtype = self.listing.tool_dtype(*types, "xf32" in words.get("computetype", ""))
        return (dtype, transposed, True, batch) if dtype else None

    def _transposed(self, words: dict[str, str]) -> tuple[bool, bool] | None:
        found = set()
        if "layout" in words:
            found.add(parsed(self.sheet, "layout", _layout, words["layout"]))
        if self.tool or words.keys() & {"trans a", "trans b"}:
            a, b = (
                parsed(self.sheet, name, parse_transposed, words.get(name, "n"))
                for name in ("trans a", "trans b")
            )
            found.add((a, b))
        if len(found) > 1:
            raise self.sheet.error("its layout contradicts its transposes")
        return found.pop() if found else None

    def _cutlass(self, words: dict[str, str], batch: int | None) -> Kind | None:
        """The product of a CUTLASS row, where a matrix is a type and an order: f16:column."""
        if (operation := words.get("operationkind")) != "gemm":
            self.listing.note(f"operations of the kind {operation} were left out")
            return None
        (a_type, a), (b_type, b), (_, c) = (
            words.get(name, "").partition(":")[::2] for name in "abc"
        )
        if not {a, b, c} <= {"row", "column"}:
            self.listing.note("products whose matrices are not by row or by column were left out")
            return None
        dtype = self.listing.tool_dtype(a_type, b_type, "tensorop" in words.get("opclass", ""))
        return (dtype, (a != c, b != c), c == "column", batch) if dtype else None


def parsed(sheet: Sheet, name: str, parse: Callable[[str], T], cell: str) -> T:
    try:
        return parse(cell)
    except ValueError as problem:
        shown = repr(cell[:40]) if cell.strip() else "empty"
        raise sheet.error(f"{name} is {shown}, {problem}") from None


def _first(*places: int | None) -> int | None:
    return next((place for place in places if place is not None), None)


def _dtype(word: str) -> str:
    try:
        return dtype_name(word)
    except InputError as error:
        raise ValueError(f"not a type: {str(error).rpartition(': ')[2]}") from None


def _layout(word: str) -> tuple[bool, bool]:
    if word not in ("nt", "nn", "tn", "tt"):
        raise ValueError("not one of nt, nn, tn, tt")
    return word[0] == "t", word[1] == "t"
