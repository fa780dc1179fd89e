"""Where studies are kept by default, and what they may be called. Light to import."""

from fleetsearch.records.errors import InputError

DEFAULT_STORAGE = "sqlite:///fleetsearch.db"
MAX_NAME_LENGTH = 400


def check_study_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise InputError(f"a study's name is 1 to {MAX_NAME_LENGTH} printable characters")
