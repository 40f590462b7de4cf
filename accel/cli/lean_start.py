"""Importing click and dataclasses without `inspect` and `uuid`, which take a tenth of a short command's time.

Each gets a stand-in, which imports the real module as soon as anything more is asked of it. Nobody else sees those.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Postponed(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


def import_leanly(*names: str) -> None:
    inspect, uuid = _Postponed("inspect"), _Postponed("uuid")
    # Click tidies each option's help when it is declared, and names UUID in one type annotation.
    vars(inspect)["cleandoc"] = lambda text: import_module("inspect").cleandoc(text) if "\n" in text else text
    vars(uuid)["UUID"] = object
    for module in (inspect, uuid):
        sys.modules.setdefault(module.__name__, module)
    try:
        for name in names:
            import_module(name)
    finally:
        del vars(uuid)["UUID"]
        for module in (inspect, uuid):
            if sys.modules.get(module.__name__) is module:
                del sys.modules[module.__name__]
