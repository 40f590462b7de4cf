"""Importing DuckDB without importlib.metadata, which takes a fifth of the time and only tells it its version."""

import sys
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace
from typing import Any


def import_duckdb_for_command() -> None:
    """For a short process that runs no users' code: `duckdb.__version__` is left empty."""
    stand_in: Any = SimpleNamespace(version=lambda package: "")
    if sys.modules.setdefault("importlib.metadata", stand_in) is stand_in:
        try:
            # Should DuckDB come to need more of it, the next import does the work.
            with suppress(ImportError, AttributeError):
                import_module("duckdb")
        finally:
            del sys.modules["importlib.metadata"]
