"""Importing a method: to learn what it declares, or with a job's values in its `options`, `datasets` and `jobs`."""

import os
import sys
from collections import UserDict
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Self

from accel.base.channel import Message
from accel.base.errors import UserError
from accel.base.project import Project
from accel.dotdict import DotDict, keys_first
from accel.jobs.job import revive_arguments
from accel.methods.catalogue import use_sources
from accel.methods.declarations import Declarations, describe_method
from accel.runtime.surroundings import changes_since, is_read_at_start
from accel.store.record import Setup
from accel.store.staging import Attempt
from accel.store.store import Store
from accel.tracing.watcher import DistantWatcher

_AS_DECLARED = (
    "A method is first loaded to learn what it declares, and then `options` is the plain dict that it wrote. "
    "Read the job's options in a stage."
)
# What another process needs of a task.
_PASSED_ON = ("project", "module", "sources", "attempt", "setups", "stand_ins", "arguments")


def describe(task: Message, store: Store) -> Declarations:
    importer, environment = _Importer(task, store), dict(os.environ)
    try:
        method = importer.load()
    except Exception as error:
        if importer.has_read_options:
            error.add_note(_AS_DECLARED)
        raise
    changes = {name: value for name, value in changes_since(environment).items() if is_read_at_start(name)}
    return describe_method(method, changes)


def load_method(task: Message, store: Store) -> ModuleType:
    """With the job's values, here and in each process that multiprocessing or joblib starts from here."""
    method = _Importer(task, store).load()
    if task["always_run"] is False and getattr(method, "always_run", False):
        raise UserError("always_run cannot depend on an option.", remedy="Write two methods, or pass force_build=True.")
    return method


class _Importer(SourceFileLoader):
    """The finder and the loader of one method. A task without arguments leaves its declarations as they are."""

    def __init__(self, task: Message, store: Store) -> None:
        self.name, self._task, self._store = task["module"], task, store
        self.has_read_options = False
        sys.meta_path.insert(0, self)
        use_sources(self.name, store.project.root, dict(task["sources"]))
        if "arguments" in task:
            root = sys.path.index(store.project.root)
            sys.path[root] = _Root(sys.path[root], {key: task[key] for key in _PASSED_ON})

    def load(self) -> ModuleType:
        if method := sys.modules.get(self.name):
            # A launcher has imported it, as it does Accel's own.
            self._give_values(method)
        return import_module(self.name)

    def find_spec(self, name: str, folders: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, folders) if name == self.name else None
        if spec and spec.origin:
            self.path, spec.loader = spec.origin, self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(self.name)
        assert code
        options = self._values().get("options")
        settled = _SettledOptions(options or {})
        top_level = _TopLevel(module, settled)
        try:
            exec(code, vars(module), top_level)
        finally:
            self.has_read_options = top_level.has_read_options
        # Another variable may hold it, and a stage may change it.
        object.__setattr__(settled, "__class__", DotDict)
        self._give_values(module)

    def _values(self) -> dict[str, DotDict]:
        return revive_arguments(self._task["arguments"], self._store) if "arguments" in self._task else {}

    def _give_values(self, method: ModuleType) -> None:
        for group, values in self._values().items():
            if hasattr(method, group):
                setattr(method, group, keys_first(values))


class _TopLevel(UserDict[str, Any]):
    """A module's variables as its top-level code sees them: whatever it assigns to `options`, it gets the job's."""

    def __init__(self, module: ModuleType, options: DotDict) -> None:
        self.data, self._options = vars(module), options
        self.has_read_options = False

    def __getitem__(self, name: str) -> Any:
        self.has_read_options |= name == "options"
        return self.data[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.data[name] = self._options if name == "options" and self._options else value


class _SettledOptions(DotDict):
    """Top-level code may go on declaring options. The job's values have taken all of that into account."""

    __slots__ = ()

    def _ignore(self, *arguments: Any, **keywords: Any) -> None:
        pass

    __setitem__ = __delitem__ = update = _ignore

    def __ior__(self, other: Any) -> Self:  # type: ignore[override, misc]
        return self

    def pop(self, name: str, default: Any = None) -> Any:
        return self.get(name, default)

    def __reduce__(self) -> tuple[Any, ...]:
        return DotDict, (dict(self),)


class _Root(str):
    """The project's entry in `sys.path`, which brings the job along to a new interpreter.

    Spawn, forkserver and joblib all send their workers a pickle of `sys.path` before any work. They have no hook in
    common, and a variable or a file would show the job's secrets to others.
    """

    _task: Message

    def __new__(cls, folder: str, task: Message) -> Self:
        root = super().__new__(cls, folder)
        root._task = task
        return root

    def __reduce__(self) -> tuple[Any, ...]:
        return _join_job, (self._task,)


def _join_job(task: Message) -> _Root:
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        store = Store(Project(**task["project"]))
        store.make_current()
        store.observer = DistantWatcher()
        store.running = {fields["id"]: Setup(**fields) for fields in task["setups"]}
        store.staged_objects, store.stand_ins = Attempt(*task["attempt"]).objects, task["stand_ins"]
        _Importer(task, store)
    return _Root(task["project"]["root"], task)
