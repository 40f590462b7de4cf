"""Importing pyarrow without what takes longer than pyarrow itself: numpy, pandas, and wrappers for every kernel."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Any


def import_arrow_without(*names: str) -> None:
    """Without numpy, `to_numpy` never works in this process. Without pandas, `to_pandas` still does."""
    with _hidden(*names):
        import pyarrow.compute  # It looks for numpy again.

        # It looks for pandas once, on its first conversion of a Python value.
        pyarrow.array([0])


def import_arrow_for_command() -> None:
    """For a short process that runs no users' code. No other thread may be using Arrow yet."""
    with arrow_kept_lean():
        # This leans on pyarrow's insides. Should they change, the plain import below does the work.
        with suppress(ImportError, AttributeError, KeyError, TypeError):
            _import_compute_unwrapped()
        import_arrow_without()


def arrow_kept_lean() -> AbstractContextManager[None]:
    """For the part of a command that may or may not come to import Arrow."""
    # Clearing huge pages costs a short process more than the page faults that they save.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    return _hidden("numpy", "pandas", "cloudpickle")


def _import_compute_unwrapped() -> None:
    """pyarrow.compute wraps and documents some 300 kernels on import. Have it wrap each on first use instead."""
    if "pyarrow.compute" in sys.modules:
        return
    pyarrow = import_module("pyarrow")
    kernels: Any = import_module("pyarrow._compute")
    registry = kernels.function_registry
    # The module gives this one a second name.
    few = SimpleNamespace(list_functions=lambda: ["utf8_zero_fill"], get_function=kernels.get_function)
    no_docs: Any = SimpleNamespace(docscrape=SimpleNamespace(NumpyDocString=lambda text: {"Parameters": []}))
    kernels.function_registry, sys.modules["pyarrow.vendored"] = lambda: few, no_docs
    try:
        compute = import_module("pyarrow.compute")
    finally:
        kernels.function_registry = registry
        del sys.modules["pyarrow.vendored"]
    # It counts as imported only once it is known to work.
    del sys.modules["pyarrow.compute"], vars(pyarrow)["compute"]
    wrap = compute._wrap_function

    def wrapped(name: str) -> Any:
        try:
            kernel = kernels.get_function(name.removesuffix("_"))
        except KeyError:
            raise AttributeError(name) from None
        return vars(compute).setdefault(name, wrap(name, kernel))

    wrapped("or_")
    vars(compute).update(__getattr__=wrapped, function_registry=registry)
    sys.modules["pyarrow.compute"] = vars(pyarrow)["compute"] = compute


@contextmanager
def _hidden(*names: str) -> Iterator[None]:
    def find_spec(name: str, path: object, target: object = None) -> None:
        if name in names:
            raise ModuleNotFoundError(name)

    hider = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, hider)
    try:
        yield
    finally:
        sys.meta_path.remove(hider)
