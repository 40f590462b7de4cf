"""Pickling what methods return and save."""

import copyreg
import pickle
from collections import defaultdict
from typing import IO, Any

from accel.base.errors import UserError

# Fixed, so that equal results are equal bytes on every Python.
_PROTOCOL = 5


def dump(value: Any, file: IO[bytes]) -> None:
    pickler = pickle.Pickler(file, _PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, defaultdict: _reduce_defaultdict}
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UserError(f"The value cannot be saved: {error}. Give plain data, such as lists and dicts.") from None


def _reduce_defaultdict(value: defaultdict[Any, Any]) -> Any:
    """One whose factory is a lambda becomes a plain dict."""
    if "<" in getattr(value.default_factory, "__qualname__", ""):
        return dict, (), None, None, iter(value.items())
    return value.__reduce__()
