"""Checking the values of a run against the options that its module declares."""

import json
import os
from collections.abc import Mapping
from typing import Any

from accel.base.errors import InputError, OptionError, UserError
from accel.base.names import suggestion
from accel.base.project import Project
from accel.identity.values import decode, encode
from accel.loads.registry import ModuleInfo
from accel.methods.binding import bind

_LONGEST_NAME = 255
_TEXT = {"kind": "str", "strict": False}


def checked_values(module: ModuleInfo, given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for every option. Text is converted as for a method's, and NAME.KEY sets one entry of a dict."""
    options = {option["name"]: option for option in module.options}
    values: dict[str, Any] = {}
    for key, value in given.items():
        name, dot, entry = key.partition(".")
        if name not in options or (dot and options[name]["type"] != "dict"):
            raise UserError(f"{module.slug} has no option {key!r}.{suggestion(key, options)}")
        if options[name]["type"] == "dict" and value is not None:
            value = {**(values.get(name) or {}), **({entry: value} if dot else _as_dict(name, value))}
        values[name] = value
    values = {name: encode(values.get(name, option["default"])) for name, option in options.items()}
    declared = {name: _declaration(option) for name, option in options.items()}
    call = {"options": values, "datasets": {}, "jobs": {}, "keywords": {}}
    method = {"options": declared, "datasets": {}, "jobs": {}, "secret_options": (), "url_options": ()}
    bound = bind(module.slug, method, call)["options"]
    values = {name: decode(value) for name, value in bound.items()}
    for name, option in options.items():
        if option["required"] and values[name] == "":
            raise OptionError(f"{module.slug}: option {name!r} cannot be empty.")
        if option["type"] == "int" and abs(values[name] or 0) >= 1 << 63:
            raise OptionError(f"{module.slug}: option {name!r} is too large. Give at most 18 digits.")
        if option["choices"] and values[name] not in (None, *option["choices"]):
            choices = ", ".join(map(str, option["choices"]))
            raise OptionError(f"{module.slug}: option {name!r} must be one of {choices}, not {values[name]!r}.")
    if module.kind == "edit" and (values["updateLimit"] is None or values["updateLimit"] < 0):
        raise OptionError(f"{module.slug}: option 'updateLimit' must be 0 or more.")
    if module.kind == "edit" and values["where"] is not None and not values["where"].strip():
        raise OptionError(f"{module.slug}: option 'where' is empty. Give a condition, or true for all rows.")
    return values


def _declaration(option: Mapping[str, Any]) -> dict[str, Any]:
    shape = {"kind": option["type"], "strict": False, "of": _TEXT}
    return {"shape": shape, "default": None, "required": option["required"], "none_ok": not option["required"]}


def _as_dict(name: str, value: Any) -> Mapping[str, Any]:
    try:
        entries = json.loads(value) if isinstance(value, str) else value
    except ValueError:
        entries = None
    if not isinstance(entries, Mapping):
        raise OptionError(f"The option {name!r} cannot be {value!r}. Give a JSON object, or {name}.KEY=VALUE for each.")
    return entries


def file_to_read(project: Project, name: str, folder: str | None) -> str:
    """A relative name is looked for in `folder`, and then among the input files."""
    paths = [os.path.abspath(os.path.join(base, os.path.expanduser(name))) for base in (folder, project.input) if base]
    if found := next(filter(os.path.isfile, paths), None):
        return found
    raise InputError(f"There is no file {' or '.join(dict.fromkeys(paths))}. Check file=.")


def download_name(name: str) -> str:
    if "/" in name or name in (".", "..") or not name.isprintable() or len(name.encode()) > _LONGEST_NAME:
        raise UserError(f"A download cannot be called {name!r}. Give a short, plain name without a folder.")
    return name


def file_to_write(project: Project, name: str, folder: str | None) -> str:
    """A relative name is in `folder`, or else among the results."""
    path = os.path.abspath(os.path.join(folder or project.results, os.path.expanduser(name)))
    if name.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise UserError(f"{path} is not a plain file. Give file= the name of one.")
    return path
