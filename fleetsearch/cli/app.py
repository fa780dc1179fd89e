"""The `fleetsearch` program. Commands import their machinery only once they run."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from fleetsearch import __version__
from fleetsearch.cli.progress import printable
from fleetsearch.model.errors import InputError, RunError

COMMANDS = ("search", "measure", "audit", "roofline", "advise", "report", "export", "doctor")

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
    try:
        sys.exit(app(arguments or sys.argv[1:] or ["--help"], "fleetsearch", standalone_mode=False))
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (InputError, RunError) as error:
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
