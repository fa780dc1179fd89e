"""Finding a config, on disk or on the Hugging Face Hub, and parsing it."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleetsearch.records.errors import InputError
from fleetsearch.tables.sheet import read_bytes

MAX_BYTES = 16 * 2**20
FILE_NAME = "config.json"
HUB_PREFIX = "hf://"
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?", re.ASCII)
# No model's name ends like a file's, or is "config".
_FILE_LIKE = re.compile(
    r"\.(js\w*|txt|ya?ml|toml|cfg|bak|gguf|bin|pth?|safetensors)$|/config\b", re.I
)


def read_config(source: str | Path, tell: Callable[[str], None] = lambda text: None) -> Any:
    """Parse a config file, a model folder's config.json, or that of OWNER/NAME on the Hub."""
    if isinstance(source, str) and _names_a_hub_model(source):
        path = _download(source.removeprefix(HUB_PREFIX), tell)
    else:
        path = Path(source, FILE_NAME) if os.path.isdir(source) else Path(source)
    data = read_bytes(path, MAX_BYTES)
    try:
        config = json.loads(data, object_pairs_hook=_unambiguous)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a JSON config: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not one JSON object, with fields such as hidden_size")
    return config


def _names_a_hub_model(source: str) -> bool:
    """Whether to ask the Hub. Text that may be a mistyped path is never sent there."""
    if source.startswith(HUB_PREFIX):
        return True
    first_folder = source.partition("/")[0]
    like_a_path = _FILE_LIKE.search(source) or os.path.lexists(first_folder)
    return bool(_HUB_NAME.fullmatch(source)) and not like_a_path


def _download(name: str, tell: Callable[[str], None]) -> Path:
    if not (found := _HUB_NAME.fullmatch(name)):
        raise InputError(f"{name!r:.80} is not OWNER/NAME or OWNER/NAME@REVISION")
    from huggingface_hub import hf_hub_download

    tell(f"asking the Hugging Face Hub for the {FILE_NAME} of {name}")
    try:
        return Path(hf_hub_download(found["repo"], FILE_NAME, revision=found["revision"]))
    except Exception as error:  # its HTTP library's errors come through, and share no base
        why = " ".join(str(error).split())
        raise InputError(f"{name} is no file, and cannot be had from the Hub: {why}") from error


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if fields.setdefault(name, value) != value and value == value:  # NaN is unlike itself
            raise ValueError(f"{name[:60]} is given twice, with different values")
    return fields
