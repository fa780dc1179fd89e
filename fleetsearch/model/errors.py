"""The errors that end a command. Their message is one line, written for the user."""


class InputError(ValueError):
    """Bad usage or input: exit status 2."""


class RunError(RuntimeError):
    """Nothing could be measured, or the results could not be kept: exit status 1."""
