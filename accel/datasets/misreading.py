"""Stopping libraries that would make a table of a handle's id, because a Dataset is a str and a chain is a list.

They test for those types before they look for an Arrow stream. All that a handle can do is see who is asking.
"""

import sys
from collections.abc import Collection
from types import FrameType

# The functions that go wrong, by package and name.
TAKES_STREAM = {("polars", "from_arrow")}
TAKES_LIST = {("polars", "sequence_to_pydf"), ("pandas", "DataFrame.__init__")}


def refuse_callers(functions: Collection[tuple[str, str]], *, depth: int, remedy: str) -> None:
    """Raises TypeError if one of `functions` has called the caller, through fewer than `depth` others."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(depth):
        if not (frame := frame and frame.f_back):
            return
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if (package, frame.f_code.co_qualname) in functions:
            raise TypeError(f"{package} would take the ids of datasets for their rows. Give it {remedy} instead.")
