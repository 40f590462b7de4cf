"""Imported values as the text that a json column holds."""

import base64
import json
from datetime import date, time
from decimal import Decimal
from typing import Any


class _HasDecimal(Exception):
    """The json module can write a Decimal only as a string or as a rounded float."""


def _plain(value: Any) -> str:
    if isinstance(value, Decimal):
        raise _HasDecimal
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode


def as_json(value: Any) -> str:
    """Numbers keep every digit. Dates and times become ISO strings, and bytes base64."""
    try:
        return _encode(value)
    except _HasDecimal:
        if isinstance(value, Decimal):
            return str(value)
        if isinstance(value, dict):
            return "{" + ",".join(f"{_encode(key)}:{as_json(member)}" for key, member in value.items()) + "}"
        return "[" + ",".join(map(as_json, value)) + "]"
