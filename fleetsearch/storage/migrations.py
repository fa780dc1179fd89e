"""Reading what an earlier release wrote.

A continued study holds records of several formats, so each is recognised by its own fields.
"""

from typing import Any

import msgspec
import sqlalchemy as sql

from fleetsearch.records.flags import Flag, released_codes
from fleetsearch.storage.names import FAULT_KEY

Record = dict[str, Any]

_FORMAT_1_READING = {"sm_clock_mhz", "power_w", "temperature_c", "throttle"}
_FLAGS_FROM_THE_CLOCK = (Flag.ABOVE_CEILING, Flag.SLOW_CLOCK)


def decode(text: str | bytes, kind: Any = Any) -> Any:
    """Parse JSON of any format into today's records of type `kind`."""
    return msgspec.convert(_upgraded(msgspec.json.decode(text)), kind)


def copy_old_faults(tables: dict[str, sql.Table], connection: sql.Connection) -> None:
    """Copy the faults of formats 1 and 2 from system to user attributes, where a rename keeps them.

    The originals stay, for the earlier releases that may share the database.
    """
    old, new = tables["study_system_attributes"], tables["study_user_attributes"]
    copied = sql.exists().where(new.c.study_id == old.c.study_id, new.c.key == old.c.key)
    columns = "study_id", "key", "value_json"
    lacking = sql.select(*(old.c[name] for name in columns))
    lacking = lacking.where(old.c.key.startswith(FAULT_KEY), ~copied)
    connection.execute(new.insert().from_select(columns, lacking))


def _upgraded(value: Any) -> Any:
    if isinstance(value, list):
        return [_upgraded(each) for each in value]
    if not isinstance(value, dict):
        return value
    record = _from_format_2(_from_format_1(value))
    return {k: _upgraded(v) if isinstance(v, dict | list) else v for k, v in record.items()}


def _from_format_1(record: Record) -> Record:
    """Upgrade a record whose clocks were NVML's. Nothing that followed from them is kept."""
    if _is_old_reading(record):
        return record | {"sm_clock_mhz": None, "nvml_clock_mhz": record["sm_clock_mhz"]}
    if "top_clock_mhz" in record and _is_old_reading(record.get("reading")):
        return record | {"top_clock_mhz": None}
    if _is_figure(record) and _is_old_reading(record["measurement"].get("reading")):
        flags = [text for text in record["flags"] if _code(text) not in _FLAGS_FROM_THE_CLOCK]
        return record | {"ceiling_tflops": None, "share_of_ceiling": None, "flags": flags}
    return record


def _from_format_2(record: Record) -> Record:
    """Upgrade a figure whose flags have no codes."""
    if _is_figure(record) and "flag_codes" not in record:
        return record | {"flag_codes": [_code(text) for text in record["flags"]]}
    return record


def _code(text: str) -> Flag | None:
    return next(iter(released_codes(text)), None)


def _is_figure(record: Record) -> bool:
    return "share_of_ceiling" in record


def _is_old_reading(value: object) -> bool:
    return isinstance(value, dict) and value.keys() == _FORMAT_1_READING
