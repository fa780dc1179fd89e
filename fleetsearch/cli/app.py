"""The `fleetsearch` program. Commands import their machinery only once they run."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from fleetsearch import __version__
from fleetsearch.cli.progress import printable
from fleetsearch.cli.streams import forgiving_streams
from fleetsearch.fleet.interrupt import interrupted_status, interruptible
from fleetsearch.records.errors import InputError, RunError

COMMANDS = (
    *("search", "measure", "compare", "audit", "roofline", "advise"),
    *("studies", "report", "export", "doctor"),
)
INTERRUPTED = 130  # what Typer returns for any KeyboardInterrupt
_PASSWORD = re.compile(r"(/[^:/]*:(?=.*@)|password=)((?<=:).+(?=@)|[^&]+)", re.I | re.S)

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, a password among them
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name in COMMANDS:
    app.command(_name)(getattr(import_module(f"fleetsearch.cli.{_name}"), _name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fleetsearch {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the matrix sizes at which each GPU in a fleet multiplies fastest."""


def main(arguments: Sequence[str] | None = None) -> None:
    words = arguments or sys.argv[1:] or ["--help"]
    with forgiving_streams() as output:
        status = _run(words)
        sys.stdout.flush()
        # A reader that has gone, such as `head`, has all that it wanted.
        if output.error and not isinstance(output.error, BrokenPipeError):
            problem = f"cannot write to standard output: {output.error.strerror}"
            print(f"error: {problem}. Files and studies are not affected", file=sys.stderr)
            status = status or 1
    sys.exit(status)


def _run(words: Sequence[str]) -> int:
    """Run the command, print its error if it has one, and return the exit status."""
    try:
        with interruptible():
            status = app(words, "fleetsearch", standalone_mode=False)
        return interrupted_status() if status == INTERRUPTED else status or 0
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (InputError, RunError) as error:
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    print(f"error: {printable(without_passwords(message, words))}", file=sys.stderr)
    return status


def without_passwords(message: str, words: Sequence[str]) -> str:
    """The message without database passwords, which a misplaced URL would put there."""
    for word in words:
        for before, password in _PASSWORD.findall(word):
            for length in range(len(password), 0, -1):
                for shown in password[:length], repr(password[:length])[1:-1]:
                    message = message.replace(before + shown, f"{before}***")
    return message
