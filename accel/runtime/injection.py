"""Calling users' functions, which ask for their arguments by name."""

import inspect
from collections.abc import Callable
from typing import Any

from accel.error import UserError
from accel.names import suggestion


def call_with(function: Callable[..., Any], available: dict[str, Callable[[], Any]]) -> Any:
    """Each value in `available` makes its argument, and is called only if the function takes it."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in available:
            arguments[name] = available[name]()
        elif parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            raise UserError(f"{function.__name__} cannot take an argument {name!r}.{suggestion(name, available)}")
    return function(**arguments)
