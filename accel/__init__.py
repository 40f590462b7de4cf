"""Accel, a build system for data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accel.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The public names and modules load on first use, so that commands start quickly.
    from importlib.util import find_spec

    if find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    if name.startswith("__") and name != "__all__":
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.api"), name)
