"""Who has called us. No other module looks at the frames of running code."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple


class Caller(NamedTuple):
    module: str
    function: str
    file: str
    line: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def callers() -> Iterator[Caller]:
    """Outwards, from whoever called the function that asks."""
    # Not currentframe(): a frame that held itself would keep all its callers' values until the collector ran.
    return _above(sys._getframe(1))


def _above(frame: FrameType | None) -> Iterator[Caller]:
    while frame := frame and frame.f_back:
        code = frame.f_code
        yield Caller(str(frame.f_globals.get("__name__")), code.co_qualname, code.co_filename, frame.f_lineno)
