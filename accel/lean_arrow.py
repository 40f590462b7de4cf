"""Importing pyarrow without pandas or numpy, which it loads when they are installed."""

import sys
from types import ModuleType


class _Refuser:
    """An import hook. None in sys.modules is not enough: compiled modules take it for the module itself."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> None:
        if name in self._names:
            raise ModuleNotFoundError(name, name=name)


def import_arrow(*, without: tuple[str, ...]) -> None:
    """Arrow looks for pandas again when asked for a DataFrame, but for numpy only once in a process."""
    refuser = _Refuser(without)
    sys.meta_path.insert(0, refuser)
    try:
        import pyarrow.compute

        # The first conversion of a Python value is what looks for pandas.
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(refuser)
