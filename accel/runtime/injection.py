"""Calling users' functions, which ask for their arguments by name."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from accel.base.errors import UserError
from accel.base.names import suggestion


def call_with(function: Callable[..., Any], available: dict[str, Callable[[], Any]]) -> Any:
    """Each value in `available` makes its argument, and is called only if the function takes it."""
    arguments = {}
    for name, is_required in _parameters(function).items():
        if name in available:
            arguments[name] = available[name]()
        elif is_required:
            raise UserError(f"{function.__name__} cannot take an argument {name!r}.{suggestion(name, available)}")
    return function(**arguments)


def _parameters(function: Callable[..., Any]) -> dict[str, bool]:
    """Whether each is required. An undecorated function without defaults spares `ax run` the import of inspect."""
    if type(function) is FunctionType and not (vars(function) or function.__defaults__ or function.__kwdefaults__):
        code = function.__code__
        return dict.fromkeys(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], True)
    import inspect

    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }
