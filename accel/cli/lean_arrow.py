"""Importing pyarrow without numpy and pandas, which it loads when they are installed."""

import sys

_UNNEEDED = ("numpy", "pandas")


def import_lean_arrow() -> None:
    """For a process that runs no user code on Arrow data: `to_numpy` and `to_pandas` will not work in it."""
    if any(name in sys.modules for name in ("pyarrow", *_UNNEEDED)):
        return
    # None in sys.modules makes an import fail.
    sys.modules.update(dict.fromkeys(_UNNEEDED))  # type: ignore[arg-type]
    try:
        import pyarrow.compute

        # pyarrow looks for pandas once, on its first conversion of a Python value.
        pyarrow.array([""])
    finally:
        for name in _UNNEEDED:
            del sys.modules[name]
