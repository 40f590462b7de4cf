"""Colours and styles for printed text: `colour.bold(text)`, `colour(text, 'red', 'bold')`, `colour.RED`.

Text is left plain unless standard output is a terminal and NO_COLOR is unset, or `force=True` is passed.
"""

import os
import re
import sys
from types import ModuleType
from typing import Any

from accel.base.errors import UserError
from accel.base.names import suggestion

_HUES = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_STYLES = {"bold": 1, "faint": 2, "italic": 3, "underline": 4, "blink": 5, "invert": 7, "strike": 9}
# For each name, the terminal's codes that start and end it.
_CODES = {
    **{name: (code, 20 + max(code, 2)) for name, code in _STYLES.items()},
    **{
        f"{bright}{hue}{ground}": (30 + index + brighter + behind, 39 + behind)
        for index, hue in enumerate(_HUES)
        for bright, brighter in (("", 0), ("bright", 60))
        for ground, behind in (("", 0), ("bg", 10))
    },
    "default": (39, 39),
    "defaultbg": (49, 49),
    "reset": (0, 0),
}


class _Colour(ModuleType):
    """The module's own class, so that it can be called."""

    @property
    def enabled(self) -> bool:
        return sys.stdout.isatty() and not os.environ.get("NO_COLOR")

    def __call__(self, text: object, *names: str, force: bool = False) -> str:
        codes = [_codes(name) for name in names]
        if not (codes and (force or self.enabled)):
            return str(text)
        start, end = (";".join(map(str, side)) for side in zip(*codes, strict=True))
        return f"\x1b[{start}m{text}\x1b[{end}m"

    def __getattr__(self, name: str) -> Any:
        if name in _CODES:
            return lambda text, *others, force=False: self(text, name, *others, force=force)
        if name.isupper() and name.lower() in _CODES:
            return f"\x1b[{_CODES[name.lower()][0]}m" if self.enabled else ""
        raise AttributeError(f"There is no colour {name!r}.")


def _codes(name: str) -> tuple[object, object]:
    if found := re.fullmatch("#([0-9a-fA-F]{6})(bg)?", name):
        behind = 10 if found[2] else 0
        return ";".join(map(str, (38 + behind, 2, *bytes.fromhex(found[1])))), 39 + behind
    if name not in _CODES:
        raise UserError(f"There is no colour {name!r}.{suggestion(name, _CODES)}")
    return _CODES[name]


sys.modules[__name__].__class__ = _Colour
