"""Standard streams that cannot end a run: not if they close, fill up, or lack a character."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, BinaryIO, TextIO, cast


class ForgivingFile(io.BufferedIOBase):
    """A binary stream that keeps its first error, and from then on drops what is written."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        with self._forgiving():
            if not self.error:
                self._file.write(data)
        return len(data)

    def flush(self) -> None:
        with self._forgiving():
            if not self.error and not self._file.closed:
                self._file.flush()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = error
            with suppress(OSError):  # Python would meet the error again as it exits
                _point_at_nothing(self.fileno())


@contextmanager
def forgiving_streams() -> Iterator[ForgivingFile]:
    """Guard standard output and standard error. Yield the first, for its `error`."""
    output, output_file = _guarded(sys.stdout, 1)
    errors, _ = _guarded(sys.stderr, 2)
    with output, errors, redirect_stdout(output), redirect_stderr(errors):
        yield output_file


def use_utf8_output() -> None:
    """Have standard output carry data, such as JSON or CSV, whatever the terminal can show."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def _guarded(stream: TextIO | None, descriptor: int) -> tuple[io.TextIOWrapper, ForgivingFile]:
    if stream is None:  # it was closed, and the next file to be opened would get its number
        _point_at_nothing(descriptor)
        file, encoding = ForgivingFile(io.FileIO(descriptor, "w", closefd=False)), "utf-8"
    else:
        file, encoding = ForgivingFile(stream.buffer), stream.encoding
    text = io.TextIOWrapper(
        cast(BinaryIO, file),
        encoding,
        errors="backslashreplace",
        line_buffering=True,
    )
    return text, file


def _point_at_nothing(descriptor: int) -> None:
    nothing = os.open(os.devnull, os.O_WRONLY)
    if nothing != descriptor:
        os.dup2(nothing, descriptor)
        os.close(nothing)
