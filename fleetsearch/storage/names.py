"""Where studies are kept by default, and what they may be called. Light to import."""

from fleetsearch.records.errors import InputError

DEFAULT_STORAGE = "sqlite:///fleetsearch.db"
MAX_NAME_LENGTH = 400

# The keys of our attributes. Renaming a study in optuna-dashboard keeps its user attributes and all
# of its trials' attributes, but not its own system attributes, so nothing is stored only there.
INFO_KEY = "fleetsearch"
FAULT_KEY = "fleetsearch:fault:"  # followed by the fault's number
TRIAL_KEY = "fleetsearch:trial"


def check_study_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH):
        raise InputError(f"a study's name is 1 to {MAX_NAME_LENGTH} printable characters")
