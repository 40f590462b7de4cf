"""What a build script sees: the urd object and the daemon's client."""

import sys
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """To a method written for the Accelerator, `from accel import build` means `subjobs.build`."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        from accel import subjobs

        return subjobs.build(*arguments, **keywords)


sys.modules[__name__].__class__ = _Callable
