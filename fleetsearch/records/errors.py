"""The errors that end a command. Their message is one line, written for the user."""


class InputError(ValueError):
    """Bad usage or input: exit status 2."""


class NewerFormatError(InputError):
    """A study or a file was written by a later release."""

    def __init__(self, what: str, version: int) -> None:
        super().__init__(f"{what} has format {version}: upgrade fleetsearch")


class RunError(RuntimeError):
    """Nothing could be measured, or the results could not be kept: exit status 1."""

    results: object = None  # what there is all the same


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or SIGHUP. `results` holds what was measured until then."""

    def __init__(self, results: object) -> None:
        super().__init__()
        self.results = results
