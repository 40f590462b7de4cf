"""Decorators for a method's function that gets one piece of the dataset `source` at a time, as a pyarrow Table.

It runs only for the pieces that it has not seen. `reads` names the columns that it gets, and None is all of them.
"""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeVar

from accel.base.errors import UserError
from accel.methods.piece_steps import PieceStep, mark

__all__ = ["columns", "rows", "value"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def columns(reads: Sequence[str] | None = None) -> Callable[[_Function], _Function]:
    """The function gives a dict of columns, a table or a data frame, with as many rows. They join the source's."""
    return _decorator("columns", reads)


def rows(reads: Sequence[str] | None = None) -> Callable[[_Function], _Function]:
    """The function gives a table or a data frame with any number of rows. The job's dataset has them in order."""
    return _decorator("rows", reads)


def value(reads: Sequence[str] | None = None) -> Callable[[_Function], _Function]:
    """The function gives any value that pickles. `synthesis(analysis_res)` gets them in order."""
    return _decorator("value", reads)


def _decorator(kind: str, reads: Any) -> Callable[[Any], Any]:
    if isinstance(reads, FunctionType):
        # It was used without parentheses.
        return _decorator(kind, None)(reads)  # type: ignore[no-any-return]
    names = [reads] if isinstance(reads, str) else reads and list(reads)
    if names is not None and not (names and all(isinstance(name, str) for name in names)):
        raise UserError(f"piecewise.{kind}: reads must name at least one column, or be None for all, not {reads!r}.")

    def decorate(function: Any) -> Any:
        if not isinstance(function, FunctionType):
            raise UserError(f"piecewise.{kind} must decorate a plain function, not {type(function).__name__}.")
        mark(PieceStep(function, kind, names, _plan))
        return function

    return decorate


def _plan(step: PieceStep, job: Any) -> Any:
    # Every command imports this module, and only a job needs Arrow.
    from accel.ops.piecewise import PiecewiseWork

    return PiecewiseWork(step, job)
