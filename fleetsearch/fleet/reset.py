"""The user's --reset-command, as it runs on a card's host."""

from fleetsearch.backends.external import children


def run_reset(words: list[str]) -> str:
    """Run the command, and return what went wrong, if anything."""
    try:
        status, _, errors = children.run_program(words)
    except OSError as error:
        return f"{words[0]}: {error.strerror}"
    return f"status {status} {errors.strip()[-200:]}".strip() if status else ""
