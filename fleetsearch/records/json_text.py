"""Records as JSON. Light to import."""

import msgspec


def to_json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=lambda scalar: scalar.item()).decode()
