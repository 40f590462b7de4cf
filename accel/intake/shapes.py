"""Which keys each part of the rules has, and what their values may be."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from accel.base.names import suggestion
from accel.intake.rules import Place, Problem, RulesError

# For each key: a type, a tuple of types, or [type] for a list.
Shape = Mapping[str, Any]

FILE: Shape = {"models": dict, "norms": dict}
FIELD: Shape = {"type": str, "comment": str}
NORM: Shape = {
    **dict.fromkeys(("model", "periodicity", "match", "validity", "comment"), str),
    "active": bool,
    "rulesets": [dict],
}
RULESET: Shape = {
    **dict.fromkeys(("version", "filter", "comment"), str),
    **dict.fromkeys(("valid_from", "valid_to"), (date, str)),
    **dict.fromkeys(("load", "restructure", "map"), dict),
    "active": bool,
    "sandboxes": [str],
    "control": [dict],
}
RESTRUCTURE: Shape = {"columns": dict}

_ANY_FORMAT: Shape = {"format": str, "optional": [str]}
_HEADING: Shape = {**_ANY_FORMAT, "skip_lines": int, "label_lines": int, "labels": [str], "totals": bool}
_TEXT: Shape = {"encoding": str, "allow_bad": bool}
LOAD: Mapping[str, Shape] = {
    "csv": {
        **_HEADING,
        **_TEXT,
        **dict.fromkeys(("separator", "escape", "newline", "comment"), str),
        "quotes": (str, bool),
        "allow_extra_empty": bool,
        "skip_empty_lines": bool,
    },
    "fixed": {**_HEADING, **_TEXT, "widths": [int], "positions": [list]},
    "excel": {**_HEADING, "sheet": (str, int)},
    "xml": {**_ANY_FORMAT, "encoding": str, "paths": dict},
    "keyvalue": {
        **_ANY_FORMAT,
        **dict.fromkeys(("separator", "quotes", "comment", "encoding"), str),
        "hierarchy": dict,
        "paths": dict,
    },
}
NESTED_FORMATS = ("xml", "keyvalue")
_OTHER_FORMAT_NAMES = {"plat": "csv", "fixedwidth": "fixed", "xlsx": "excel", "clefvaleur": "keyvalue"}

FIELD_TYPES = {
    **dict.fromkeys(("text", "varchar", "unicode"), "unicode"),
    **dict.fromkeys(("bigint", "int8", "int64"), "int64"),
    **dict.fromkeys(("int", "integer", "int4", "int32"), "int32"),
    **dict.fromkeys(("float", "double", "double precision", "float8", "float64"), "float64"),
    **dict.fromkeys(("boolean", "bool"), "bool"),
    **dict.fromkeys(("timestamp", "timestamp without time zone", "datetime"), "datetime"),
    "date": "date",
    "time": "time",
}
_NAME = re.compile(r"[^\W\d][\w$]*")
_DECIMAL = re.compile(r"(?:decimal|numeric) ?\( ?(\d\d?) ?, ?(\d\d?) ?\)")
_DESCRIPTIONS = {
    str: "text in quotes",
    int: "a whole number",
    bool: "true or false",
    dict: "a table",
    list: "a list",
    date: "a date such as 2020-01-01",
}


def fault(place: Place, cause: str) -> RulesError:
    return RulesError([Problem(place, cause)])


def require(place: Place, value: Any, kind: Any) -> Any:
    if isinstance(kind, list):
        for index, item in enumerate(require(place, value, list)):
            require(place / index, item, kind[0])
    elif type(value) not in (kinds := kind if isinstance(kind, tuple) else (kind,)):
        raise fault(place, f"It must be {' or '.join(_DESCRIPTIONS[kind] for kind in kinds)}, not {value!r:.80}.")
    return value


def check_name(place: Place, name: str) -> None:
    if not _NAME.fullmatch(name) or name != name.lower():
        raise fault(place, "A name is made of lower-case letters, digits, '_' and '$', and starts with a letter.")


def shaped(place: Place, value: Any, shape: Shape, *needed: str) -> dict[str, Any]:
    given: dict[str, Any] = require(place, value, dict)
    for key, item in given.items():
        if key not in shape:
            raise fault(place / key, f"There is no such key.{suggestion(key, shape)}")
        require(place / key, item, shape[key])
    for key in needed:
        if key not in given:
            raise fault(place / key, "It is missing.")
    return given


def load_rules(place: Place, given: Mapping[str, Any]) -> dict[str, Any]:
    written = require(place / "format", given.get("format", "csv"), str)
    kind = re.sub("[-_ ]", "", written.lower())
    if (kind := _OTHER_FORMAT_NAMES.get(kind, kind)) not in LOAD:
        raise fault(place / "format", f"There is no format {written!r}.{suggestion(written, LOAD)}")
    return shaped(place, given, LOAD[kind]) | {"format": kind}


def column_type(place: Place, written: str) -> str:
    name = " ".join(written.lower().split())
    if (found := _DECIMAL.fullmatch(name)) and int(found[2]) <= int(found[1]) in range(1, 39):
        return f"decimal({int(found[1])},{int(found[2])})"
    if name not in FIELD_TYPES:
        known = "text, int, bigint, float, numeric(P,S) up to 38 digits, boolean, date, time or timestamp"
        raise fault(place, f"There is no type {written!r}. Give {known}.")
    return FIELD_TYPES[name]
