"""The errors that end a command. Their message is one line, written for the user."""


class InputError(ValueError):
    """Bad usage or input: exit status 2."""


class RunError(RuntimeError):
    """Nothing could be measured, or the results could not be kept: exit status 1."""

    results: object = None  # what there is all the same


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or SIGHUP. `results` holds what was measured until then."""

    def __init__(self, results: object) -> None:
        super().__init__()
        self.results = results
