"""Reading what a method declares into a record, which the daemon can use without importing the method."""

import inspect
import os
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple

from accel.base.errors import BuildError, OptionError
from accel.identity.files import absolute_path
from accel.identity.values import Encoded, encode
from accel.jobs.job import JobWithFile
from accel.methods.option_types import OptionDefault, OptionEnum, OptionFiles, OptionString, RequiredOption, Snapshot
from accel.methods.piece_steps import piece_step

STAGES = ("prepare", "analysis", "synthesis")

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


class Shape(NamedTuple):
    """The values that an option takes. `kind` is any, word, text, list, set, dict, or a name from _SCALARS.

    A `strict` one converts nothing. `of` is the shape of a collection's items, unless `by_key` has one.
    """

    kind: str = "any"
    strict: bool = False
    words: Sequence[str] = ()
    ordered: bool = False
    of: "Shape | None" = None
    by_key: Mapping[str, "Shape"] = {}

    @classmethod
    def unpacked(cls, fields: Sequence[Any]) -> "Shape":
        shape = cls(*fields)
        by_key = {key: cls.unpacked(item) for key, item in shape.by_key.items()}
        return shape._replace(of=shape.of and cls.unpacked(shape.of), by_key=by_key)


class Option(NamedTuple):
    shape: Shape
    default: Encoded = None
    required: bool = False
    none_ok: bool = True


class Declarations(NamedTuple):
    """`datasets` and `jobs` say of each input whether it takes a list. `takes_job`: a stage asks for `job`.

    `start_variables` are those that it sets while it loads, and that its launcher must have had from the start.
    """

    description: str
    options: Mapping[str, Option]
    datasets: Mapping[str, bool]
    jobs: Mapping[str, bool]
    depend_extra: Sequence[str]
    snapshot: Snapshot | None
    always_run: bool
    secret_options: Sequence[str]
    url_options: Sequence[str]
    file_options: Sequence[str]
    takes_job: bool
    start_variables: Mapping[str, str | None]

    @classmethod
    def unpacked(cls, fields: Sequence[Any]) -> "Declarations":
        """From a channel, where each named tuple has become a list."""
        plain = cls(*fields)
        options = {name: Option(Shape.unpacked(shape), *rest) for name, (shape, *rest) in plain.options.items()}
        return plain._replace(options=options, snapshot=plain.snapshot and Snapshot(*plain.snapshot))

    def names_in(self, group: str) -> Collection[str]:
        return {"options": self.options, "datasets": self.datasets, "jobs": self.jobs}[group]


def describe_method(module: ModuleType, start_variables: Mapping[str, str | None]) -> Declarations:
    stages = [stage for name in STAGES if callable(stage := getattr(module, name, None))]
    stages += [step.function] if (step := piece_step(module)) else []
    if not stages:
        raise BuildError(f"{module.__file__} defines none of prepare, analysis and synthesis.")
    options = getattr(module, "options", {})
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise BuildError(f"{module.__file__}: options must be a dict of names and their defaults.")
    return Declarations(
        description=str(getattr(module, "description", module.__doc__) or "").strip(),
        options={name: _describe_option(module, name, declared) for name, declared in options.items()},
        datasets=_describe_inputs(module, "datasets"),
        jobs=_describe_inputs(module, "jobs"),
        depend_extra=_extra_files(module),
        snapshot=found if isinstance(found := getattr(module, "snapshot", None), Snapshot) else None,
        always_run=bool(getattr(module, "always_run", False)),
        secret_options=_named_options(module, "secret_options"),
        url_options=_named_options(module, "url_options"),
        file_options=[name for name, declared in options.items() if declared is OptionFiles],
        takes_job=any("job" in inspect.signature(stage).parameters for stage in stages),
        start_variables=start_variables,
    )


def _named_options(module: ModuleType, attribute: str) -> list[str]:
    declared = getattr(module, attribute, ())
    names = [declared] if isinstance(declared, str) else list(declared)
    for name in names:
        if name not in getattr(module, "options", {}):
            raise BuildError(f"{module.__file__}: {attribute} names {name!r}, which is not one of its options.")
    return names


def _describe_option(module: ModuleType, name: str, declared: Any) -> Option:
    none_ok = declared._none_ok if isinstance(declared, OptionEnum) else getattr(declared, "none_ok", False)
    required = (
        declared is OptionString
        or isinstance(declared, RequiredOption)
        or (isinstance(declared, OptionEnum) and not none_ok)
    )
    try:
        default = encode(_default(declared))
        return Option(_shape(declared), default, required, none_ok=bool(none_ok) or not required)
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
        return Shape("text")
    if isinstance(declared, OptionEnum):
        return Shape("word", words=declared._words)
    strict = isinstance(declared, type)
    kind = declared if strict else type(declared)
    for base, name in _SCALARS.items():
        if issubclass(kind, base):
            return Shape(name, strict)
    if issubclass(kind, Mapping):
        samples = {} if strict else {str(key): _shape(item) for key, item in declared.items()}
        shape = next(iter(samples.values()), Shape())
        return Shape("dict", of=shape, by_key=samples, ordered=issubclass(kind, OrderedDict))
    if issubclass(kind, list | tuple | set | frozenset):
        sample = None if strict else next(iter(declared), None)
        return Shape("set" if issubclass(kind, set | frozenset) else "list", of=_shape(sample))
    if strict:
        raise OptionError(f"{kind.__name__} is not a type that options can have.")
    return Shape()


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
