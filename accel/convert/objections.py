"""The errors of typing. Each says where, what was expected, and how to go on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from accel.base.errors import InputError
from accel.convert.choices import Choice
from accel.convert.columns import ambiguity
from accel.convert.rejects import Origin
from accel.convert.targets import AUTO, Target
from accel.convert.verdicts import Verdict
from accel.datasets.combining import common_type
from accel.datasets.manifest import Column

# In `types`, the name for all the columns that are not named.
OTHERS = "*"


class AmbiguousError(InputError):
    """Two readings fit a column and give different values."""


@dataclass(frozen=True)
class Failure:
    """A column's first bad cell in a piece, and how many it has there."""

    row: int
    value: str
    count: int


@dataclass(frozen=True)
class Objections:
    origin: Origin
    targets: Mapping[str, Target]
    earlier: Mapping[str, Choice]

    def check_verdict(self, name: str, verdict: Verdict, example: tuple[int, str] | None) -> None:
        if verdict.rivals:
            place = self.origin.place(example[0]) if example else self.origin.name
            raise AmbiguousError(
                f"{place}, column {name!r}: {ambiguity(example, verdict)} "
                f"Say which, as in {self._types_option(name, verdict.rivals[0])}."
            )
        wanted = self.targets[name].kind
        if verdict.obstacle and (wanted != AUTO or name in self.earlier):
            remedy = "Give another type"
            if wanted == AUTO:
                wanted = f"{self.earlier[name].kind}, as it is earlier in the chain"
                remedy = f"Give it one type in every file, as in {self._types_option(name, 'text')}"
            raise InputError(
                f"{self.origin.name}, column {name!r} cannot be {wanted}, because {verdict.obstacle.reason}. "
                f"{verdict.obstacle.remedy or remedy}."
            )

    def check_type(self, column: Column) -> None:
        before = self.earlier.get(column.name, Choice()).kind
        is_known = column.name in self.targets and column.nulls < column.rows
        if before and is_known and not common_type(before, column.type):
            raise InputError(
                f"{self.origin.name}, column {column.name!r} is {column.type}, but {before} earlier in the chain. "
                "Give it one type in every file."
            )

    def check_cells(
        self, by_piece: Sequence[Mapping[str, Failure]], starts: Sequence[int], verdicts: Mapping[str, Verdict]
    ) -> None:
        found: dict[str, Failure] = {}
        for start, failures in zip(starts, by_piece, strict=False):
            for name, failure in failures.items():
                first = found.get(name, Failure(start + failure.row, failure.value, 0))
                found[name] = replace(first, count=first.count + failure.count)
        if names := sorted(found, key=lambda name: found[name].row):
            remedies = f"filter_bad=True, defaults={ {names[0]: None} } or {self._types_option(names[0], 'text')}"
            lines = [self._complaint(name, found[name], verdicts[name]) for name in names]
            raise InputError("\n".join([*lines, f"Correct the data, or pass {remedies}."]))

    def _complaint(self, name: str, failure: Failure, verdict: Verdict) -> str:
        target, more = self.targets[name], failure.count - 1
        problem = f"{failure.value} does not fit {verdict.spec}"
        if target.kind == AUTO:
            problem += ", the column's type earlier in the chain" if name in self.earlier else ", as the others do"
        if zone := getattr(target.readings[min(verdict.reading or 0, len(target.readings) - 1)], "zone", None):
            problem += f", or is a time that the clocks in {zone} skipped or showed twice"
        count = f"{more:,} more such value{'s' * (more > 1)}" if more else "no more such values"
        return f"{self.origin.place(failure.row)}, column {name!r}: {problem}. The column has {count}."

    def _types_option(self, name: str, spec: str) -> str:
        return f"types={ {OTHERS: AUTO, name: spec} if self.targets[name].kind == AUTO else {name: spec} }"
