"""Importing pyarrow without numpy or pandas, which it loads if they are installed, and which take longer than it."""

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class _Hider:
    names: tuple[str, ...]

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self.names:
            raise ModuleNotFoundError(name)


def import_arrow_without(*names: str) -> None:
    """Without numpy, `to_numpy` never works in this process. Without pandas, `to_pandas` still does."""
    hider = _Hider(names)
    sys.meta_path.insert(0, hider)
    try:
        import pyarrow.compute  # It looks for numpy again.

        # It looks for pandas once, on its first conversion of a Python value.
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(hider)


def import_arrow_for_command() -> None:
    """For a short process that runs no users' code. Clearing huge pages would cost it more than they save."""
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    import_arrow_without("numpy", "pandas")
