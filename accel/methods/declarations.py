"""Reading what a method declares into plain data, which the daemon can use without importing the method."""

import os
from collections import OrderedDict
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from types import ModuleType
from typing import Any

from accel.base.errors import BuildError, OptionError
from accel.identity.files import absolute_path
from accel.identity.values import encode
from accel.jobs.job import JobWithFile
from accel.methods.option_types import OptionDefault, OptionEnum, OptionString, RequiredOption, Snapshot

STAGES = ("prepare", "analysis", "synthesis")

# A shape has a "kind": any, word, text, list, set, dict, or a name from _SCALARS.
Shape = dict[str, Any]

# Subclasses come before their bases.
_SCALARS: dict[type, str] = {
    JobWithFile: "jobfile",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "timedelta",
    Decimal: "decimal",
    PurePath: "path",
}


def describe_method(module: ModuleType) -> dict[str, Any]:
    if not any(callable(getattr(module, stage, None)) for stage in STAGES):
        raise BuildError(f"{module.__file__} defines none of prepare, analysis and synthesis.")
    options = getattr(module, "options", {})
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise BuildError(f"{module.__file__}: options must be a dict of names and their defaults.")
    return {
        "description": str(getattr(module, "description", module.__doc__) or "").strip(),
        "options": {name: _describe_option(module, name, declared) for name, declared in options.items()},
        "datasets": _describe_inputs(module, "datasets"),
        "jobs": _describe_inputs(module, "jobs"),
        "depend_extra": _extra_files(module),
        "snapshot": vars(found) if isinstance(found := getattr(module, "snapshot", None), Snapshot) else None,
        "always_run": bool(getattr(module, "always_run", False)),
        "secret_options": _named_options(module, "secret_options"),
        "url_options": _named_options(module, "url_options"),
    }


def _named_options(module: ModuleType, attribute: str) -> list[str]:
    declared = getattr(module, attribute, ())
    names = [declared] if isinstance(declared, str) else list(declared)
    for name in names:
        if name not in getattr(module, "options", {}):
            raise BuildError(f"{module.__file__}: {attribute} names {name!r}, which is not one of its options.")
    return names


def _describe_option(module: ModuleType, name: str, declared: Any) -> dict[str, Any]:
    none_ok = declared._none_ok if isinstance(declared, OptionEnum) else getattr(declared, "none_ok", False)
    required = (
        declared is OptionString
        or isinstance(declared, RequiredOption)
        or (isinstance(declared, OptionEnum) and not none_ok)
    )
    try:
        default = encode(_default(declared))
        return {"shape": _shape(declared), "default": default, "required": required, "none_ok": none_ok or not required}
    except OptionError as error:
        raise BuildError(f"{module.__file__}: option {name!r}: {error}") from None


def _is_only_a_type(declared: Any) -> bool:
    return declared is OptionString or isinstance(declared, type | OptionEnum | RequiredOption)


def _default(declared: Any) -> Any:
    if isinstance(declared, OptionDefault):
        return declared.default
    if _is_only_a_type(declared):
        return None
    if isinstance(declared, Mapping):
        kind = OrderedDict if isinstance(declared, OrderedDict) else dict
        only_a_sample = len(declared) == 1 and _is_sample(next(iter(declared.values())))
        return kind() if only_a_sample else kind((key, _default(item)) for key, item in declared.items())
    if isinstance(declared, list | tuple | set | frozenset) and not isinstance(declared, JobWithFile):
        items = [] if _is_sample(declared) else [_default(item) for item in declared]
        return set(items) if isinstance(declared, set | frozenset) else items
    return declared


def _is_sample(declared: Any) -> bool:
    """Whether it only shows a type, as `str` and `[str]` do."""
    if isinstance(declared, list | tuple | set | frozenset):
        return len(declared) == 1 and _is_sample(next(iter(declared)))
    return _is_only_a_type(declared)


def _shape(declared: Any) -> Shape:
    if isinstance(declared, RequiredOption | OptionDefault):
        return _shape(declared.spec)
    if declared is OptionString:
        return {"kind": "text"}
    if isinstance(declared, OptionEnum):
        return {"kind": "word", "words": declared._words}
    strict = isinstance(declared, type)
    kind = declared if strict else type(declared)
    for base, name in _SCALARS.items():
        if issubclass(kind, base):
            return {"kind": name, "strict": strict}
    if issubclass(kind, Mapping):
        samples = {} if strict else {str(key): _shape(item) for key, item in declared.items()}
        shape = next(iter(samples.values()), {"kind": "any"})
        return {"kind": "dict", "of": shape, "by_key": samples, "ordered": issubclass(kind, OrderedDict)}
    if issubclass(kind, list | tuple | set | frozenset):
        sample = None if strict else next(iter(declared), None)
        return {"kind": "set" if issubclass(kind, set | frozenset) else "list", "of": _shape(sample)}
    if strict:
        raise OptionError(f"{kind.__name__} is not a type that options can have.")
    return {"kind": "any"}


def _describe_inputs(module: ModuleType, group: str) -> dict[str, bool]:
    """Each input's name, and whether it takes a list."""
    declared = getattr(module, group, ())
    inputs = {}
    for item in [declared] if isinstance(declared, str) else declared:
        is_list = isinstance(item, list) and len(item) == 1
        name = item[0] if is_list else item
        if not isinstance(name, str):
            raise BuildError(f"{module.__file__}: {group} must hold names, or ['name'] for a list, not {item!r}.")
        inputs[name] = is_list
    return inputs


def _extra_files(module: ModuleType) -> list[str]:
    declared = getattr(module, "depend_extra", ())
    paths = []
    for item in [declared] if isinstance(declared, str | ModuleType) else declared:
        # A module is already counted: the method had to import it to name it here.
        if not isinstance(item, ModuleType):
            paths.append(absolute_path(os.path.join(os.path.dirname(module.__file__ or ""), item)))
            if not os.path.isfile(paths[-1]):
                raise BuildError(f"{module.__file__}: depend_extra names {paths[-1]}, which is not a file.")
    return paths
