"""What `accel.piecewise` notes on a function, and finding that in a method."""

from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from accel.base.errors import BuildError

# The inputs that a piecewise method is not keyed on as a whole.
SOURCE, PREVIOUS = "source", "previous"


class PieceStep(NamedTuple):
    """`kind` is the decorator's name. `plan` takes the step and the running job, and gives the work to do."""

    function: Callable[..., Any]
    kind: str
    reads: Sequence[str] | None
    plan: Callable[["PieceStep", Any], Any]


def mark(step: PieceStep) -> None:
    vars(step.function)["__piecewise__"] = step


def piece_step(method: ModuleType) -> PieceStep | None:
    functions = {value: name for name, value in vars(method).items() if isinstance(value, FunctionType)}
    steps: dict[str, PieceStep] = {
        name: step._replace(function=it) for it, name in functions.items() if (step := vars(it).get("__piecewise__"))
    }
    if not steps:
        return None
    if len(names := [*steps, *(["analysis"] if hasattr(method, "analysis") else [])]) > 1:
        raise BuildError(f"{method.__file__} has both {names[0]} and {names[1]}. Give each a method of its own.")
    declared = getattr(method, "datasets", ())
    if SOURCE not in ([declared] if isinstance(declared, str) else declared):
        raise BuildError(f"{method.__file__} is piecewise, so it needs datasets = ('{SOURCE}',).")
    return steps[names[0]]
