"""Carrying what `prepare` left to a slice on another machine, when that can be done faithfully.

A fork inherits everything. A process elsewhere has only imported the method, so the two must prove to be alike:
their modules' variables are compared, and the rest is pickled. Anything not known to be plain raises NotCarried.
"""

import ast
import io
import pickle
import re
import sys
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import fields
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PosixPath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from accel.datasets.dataset import NO_DEFAULT, Dataset
from accel.datasets.lists import DatasetChain, DatasetList
from accel.dotdict import DotDict
from accel.identity.hashing import Digest, hash_record
from accel.identity.installation import is_accel_file, is_installed_file
from accel.jobs.job import Job, JobWithFile, NoDataset, NoJob
from accel.jobs.job_list import JobList
from accel.methods import option_types
from accel.runtime.running_job import RunningJob
from accel.store.store import Store

_NUMBERS = {type(None), bool, int, float, complex}
_VALUES = _NUMBERS | {str, bytes, range, Decimal, date, datetime, time, timedelta, timezone, PosixPath}
_SEQUENCES = {list, tuple, DatasetList, DatasetChain, JobList, JobWithFile}
_MAPPINGS = {dict, DotDict, Counter, OrderedDict, defaultdict}
_HANDLES = {Job, NoJob, Dataset, NoDataset}

# Modules in which `prepare` can leave nothing behind, as it could a seed in numpy or a precision in decimal.
_STATELESS = frozenset(
    {"__future__", "accel", "bisect", "collections", "dataclasses", "datetime", "functools", "heapq", "itertools"}
    | {"json", "math", "operator", "pathlib", "pyarrow", "re", "statistics", "time", "typing"}
)
_REGISTRIES = re.compile(rb"register_\w*(function|type)")


class NotCarried(Exception):
    pass


def check_libraries(sources: Mapping[str, bytes]) -> None:
    """For a method with `prepare`."""
    allowed = _STATELESS | {name.partition(".")[0] for name in _own_modules()}
    for source in sources.values():
        if _REGISTRIES.search(source) or not allowed.issuperset(_imported_by(source)):
            raise NotCarried


def _imported_by(source: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _own_modules() -> dict[str, ModuleType]:
    modules = sorted((name, module) for name, module in sys.modules.items() if isinstance(module, ModuleType))
    return {name: module for name, module in modules if _is_own(vars(module).get("__file__"))}


def _is_own(path: str | None) -> bool:
    return path is not None and path.startswith("/") and not (is_installed_file(path) or is_accel_file(path))


class Variables:
    """Every object that the project's modules reach. Where the digests are equal, `objects` correspond."""

    def __init__(self) -> None:
        self._modules = _own_modules()
        self.objects: list[Any] = []
        self.places: dict[int, int] = {}
        self._facts: list[Any] = []
        for name, module in self._modules.items():
            self._facts.append(name)
            self._visit_all(self._named(vars(module)))
        self.digest: Digest = hash_record("variables", self._facts)

    def _named(self, namespace: Mapping[str, Any]) -> list[Any]:
        """Python's own entries are left out, but not the user's special methods."""
        own = {
            name: value
            for name, value in namespace.items()
            if not (name.startswith("__") and name.endswith("__"))
            or (isinstance(value, FunctionType) and _is_own(value.__code__.co_filename))
        }
        self._facts.append(list(own))
        return list(own.values())

    def _visit_all(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) in _NUMBERS:
                self._facts.append(repr(value))
            elif id(value) in self.places:
                self._facts.append(self.places[id(value)])
            else:
                self.places[id(value)] = len(self.objects)
                self.objects.append(value)
                self._facts.append(type(value).__qualname__)
                self._visit_all(self._members(value))
        self._facts.append(None)

    def _members(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in _SEQUENCES or kind in (set, frozenset):
            return list(value)
        if kind in _MAPPINGS:
            return [value.default_factory if kind is defaultdict else None, *value, *value.values()]
        if kind is CodeType:
            self._facts.append([value.co_qualname, value.co_firstlineno])
            return [*value.co_consts, *value.co_names]
        if kind is FunctionType and _is_own(value.__code__.co_filename):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), *cells]
        if kind is type and value.__module__ in self._modules:
            return [*value.__bases__, *self._named(vars(value))]
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind is property:
            return [value.fget, value.fset, value.fdel]
        self._facts.append(self._description(value))
        return ()

    def _description(self, value: Any) -> Any:
        kind = type(value)
        if kind in _VALUES:
            return repr(value)
        if kind in _HANDLES:
            return str(value)
        if kind is re.Pattern:
            return [repr(value.pattern), value.flags]
        if isinstance(value, ModuleType):
            return value.__name__
        if kind.__module__ in ("__future__", option_types.__name__):
            return None
        if _is_from_a_library(value, self._modules):
            return [value.__module__, value.__name__]
        raise NotCarried


def _is_from_a_library(value: Any, own: Collection[str]) -> bool:
    """Whether it is a class or a function that every process finds under the same name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    return isinstance(name, str) and module not in own and getattr(sys.modules.get(module or ""), name, None) is value


def pack(job: RunningJob, variables: Variables, prepare_res: Any) -> bytes:
    writers = job.writers.by_name
    if any(writer._stream.has_begun for writer in writers.values()):
        raise NotCarried
    state = [prepare_res, writers, job.finished_datasets, job.subjobs, job.own_files.handover()]
    _Packer(file := io.BytesIO(), job, variables).dump(state)
    return file.getvalue()


def unpack(job: RunningJob, variables: Variables, packed: bytes) -> Any:
    """Makes `job` like the one that was packed, and returns `prepare_res`."""
    known = [*variables.objects, job, NO_DEFAULT]

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return known[place]

    prepare_res, job.writers.by_name, job.finished_datasets, job.subjobs, files = Unpacker(io.BytesIO(packed)).load()
    job.own_files.take_over(files)
    return prepare_res


class _Packer(pickle.Pickler):
    """Sets are not carried: built anew, they can iterate in another order."""

    def __init__(self, file: io.BytesIO, job: RunningJob, variables: Variables) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = variables.places | {id(job): -2, id(NO_DEFAULT): -1}
        self._own = _own_modules()
        streams = [writer._stream for writer in job.writers.by_name.values()]
        self._writers = {id(writer) for writer in job.writers.by_name.values()}
        self._rules = {id(rule) for stream in streams for rule in stream.rules.values()}
        self._trusted = {id(part) for stream in streams for part in (stream, stream.hidden, stream.visited)}
        self._trusted |= self._writers | self._rules
        self._plain = _VALUES | _SEQUENCES | _MAPPINGS | {Job, Dataset}

    def persistent_id(self, value: Any) -> int | None:
        if id(value) in self._places:
            return self._places[id(value)]
        if type(value) in self._plain or id(value) in self._trusted or _is_from_a_library(value, self._own):
            return None
        raise NotCarried

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._writers:
            return _blank, (type(value),), vars(value)
        if id(value) in self._rules:
            return type(value), tuple(getattr(value, field.name) for field in fields(value))
        if type(value) is Job:
            return Job, (str(value), value._alias)
        return (_dataset, (value.full_id,)) if type(value) is Dataset else NotImplemented


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _dataset(full_id: str) -> Dataset:
    """With its store given, opening it does not count as a look at its job."""
    return Dataset(full_id, store=Store.current())
