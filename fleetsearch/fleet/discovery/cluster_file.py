"""Reading cluster.yaml."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import yaml

from fleetsearch.records.errors import InputError

NAME = "cluster.yaml"
PLACEHOLDER = "head.invalid"

Word = Annotated[str, msgspec.Meta(pattern=r"^[^\s-]\S*$")]


@dataclass(frozen=True)
class Provider:
    """The file's `provider` section."""

    type: str
    head_ip: Word | None = None
    worker_ips: tuple[Word, ...] = ()
    external_head_ip: Word | None = None


@dataclass(frozen=True)
class Auth:
    """The file's `auth` section."""

    ssh_user: Word
    ssh_private_key: str | None = None
    ssh_proxy_command: str | None = None


@dataclass(frozen=True)
class ClusterFile:
    """The keys that the driver needs. `ray up` checks the rest."""

    cluster_name: str
    provider: Provider
    auth: Auth


def locate() -> Path | None:
    """The file in the working folder or, for `scripts/search.py`, the one in its checkout."""
    script_folder = Path(sys.argv[0]).resolve().parent
    paths = [Path(NAME)]
    if script_folder.name == "scripts":
        paths.append(script_folder.parent / NAME)
    return next((path for path in paths if path.exists()), None)


def read(path: Path) -> ClusterFile:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()), ClusterFile)
    except OSError as error:
        problem = str(error.strerror)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = f"{line}{error.problem}"
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).splitlines()[0].replace("`$.", "`")
    raise InputError(f"{path}: {problem}; correct it, or give --local")
