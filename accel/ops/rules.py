"""The rules of `control`, read from the dicts that users write."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from accel.base.errors import AccelError, UserError
from accel.base.names import match_column, suggestion
from accel.datasets.dataset import Dataset
from accel.sql.queries import given_dataset

KINDS = ("check", "required", "unique", "pattern", "values", "values_from", "length", "number", "date")
_KEYS = ("name", "column", "action", "reject_above", "values_column", *KINDS)
_ACTIONS = ("keep", "exclude")
_THRESHOLD = re.compile(r"\s*(?:([0-9]+(?:\.[0-9]+)?)\s*%|([0-9]+))\s*")


@dataclass(frozen=True)
class Lookup:
    """A column of another chain."""

    dataset: Dataset
    column: str


@dataclass(frozen=True, kw_only=True)
class Rule:
    """`argument` is what was written after the kind's key, checked: SQL, a pattern, values, bounds or a Lookup."""

    name: str
    kind: str
    columns: Sequence[str]
    argument: Any
    excludes: bool = False
    # As written: '5%' or '10'.
    reject_above: str | None = None

    def rejects(self, offenders: int, rows: int) -> bool:
        if self.reject_above is None:
            return False
        if self.reject_above.endswith("%"):
            return 100 * offenders > Fraction(self.reject_above[:-1]) * rows
        return offenders > int(self.reject_above)

    @property
    def content(self) -> list[Any]:
        """All that decides which rows offend and what is recorded, with no id in it."""
        argument = self.argument
        if isinstance(argument, Lookup):
            argument = [argument.dataset.digest, argument.column]
        return [self.name, self.kind, self.columns, argument, self.excludes]


def read_rules(written: Sequence[Any], columns: Collection[str]) -> list[Rule]:
    rules: dict[str, Rule] = {}
    for number, fields in enumerate(written, 1):
        if not isinstance(fields, Mapping):
            raise UserError(f"Rule {number} must be a dict such as {{'check': 'amount > 0'}}, not {fields!r}.")
        try:
            rule = _read_rule(fields, columns)
            if rules.setdefault(rule.name, rule) is not rule:
                raise UserError(f"An earlier rule is also called {rule.name!r}. Give each its own name.")
        except AccelError as error:
            raise UserError(f"Rule {fields.get('name', number)!r}: {error}") from None
    return list(rules.values())


def _read_rule(fields: Mapping[str, Any], known: Collection[str]) -> Rule:
    for key in fields:
        if key not in _KEYS:
            raise UserError(f"There is no key {key!r}.{suggestion(str(key), _KEYS)}")
    kinds = [kind for kind in KINDS if kind in fields]
    if len(kinds) != 1:
        found = f"It has {' and '.join(kinds)}" if kinds else "It checks nothing"
        raise UserError(f"{found}. Give each rule one of: {', '.join(KINDS)}.")
    (kind,) = kinds
    if "values_column" in fields and kind != "values_from":
        raise UserError("values_column goes with values_from.")
    action = fields.get("action", "keep")
    if action not in _ACTIONS:
        raise UserError(f"There is no action {action!r}.{suggestion(str(action), _ACTIONS)}")
    columns = _columns(kind, fields, known)
    argument = _argument(kind, fields, columns)
    return Rule(
        name=str(fields.get("name") or (argument if kind == "check" else f"{kind} {', '.join(columns)}")),
        kind=kind,
        columns=columns,
        argument=argument,
        excludes=action == "exclude",
        reject_above=_threshold(fields.get("reject_above")),
    )


def _columns(kind: str, fields: Mapping[str, Any], known: Collection[str]) -> list[str]:
    takes_several = kind in ("required", "unique")
    given = fields.get("column")
    if takes_several and fields[kind] is not True:
        if given is not None or not isinstance(fields[kind], str | list):
            raise UserError(f"Write {kind!r}: COLUMNS, or {kind!r}: True with 'column'.")
        given = fields[kind]
    names = given if isinstance(given, list) else [] if given is None else [given]
    if not names and kind != "check":
        raise UserError("It needs 'column'.")
    if len(names) > 1 and not (takes_several or kind == "check"):
        raise UserError(f"{kind} takes one column. Write a rule for each.")
    return list(dict.fromkeys(match_column(str(name), known, "The source") for name in names))


def _argument(kind: str, fields: Mapping[str, Any], columns: Sequence[str]) -> Any:
    given = fields[kind]
    if kind in ("required", "unique"):
        return None
    if kind == "values_from":
        dataset = given_dataset(kind, given)
        known = {name for link in dataset.chain() for name in link.manifest.by_name}
        return Lookup(dataset, match_column(str(fields.get("values_column", columns[0])), sorted(known), dataset))
    if kind == "values":
        if isinstance(given, list | set):
            return sorted(given, key=repr) if isinstance(given, set) else given
        raise UserError(f"values must be a list, not {given!r}.")
    if kind == "length":
        bounds = given if isinstance(given, list) else [given, given]
        limits = [bound for bound in bounds if bound is not None]
        are_counts = all(type(limit) is int and 0 <= limit < 2**31 for limit in limits)
        if len(bounds) == 2 and given is not None and are_counts and limits == sorted(limits):
            return bounds
        raise UserError(f"length must be a number, or [LEAST, MOST] with None for no limit, not {given!r}.")
    if given is True and kind in ("number", "date"):
        return ""
    if not (isinstance(given, str) and given):
        raise UserError(
            f"{kind} must be {'True or a pattern' if kind in ('number', 'date') else 'text'}, not {given!r}."
        )
    return given


def _threshold(given: Any) -> str | None:
    if given is None:
        return None
    if not (found := _THRESHOLD.fullmatch(str(given))):
        raise UserError(f"reject_above must be a percentage such as '5%' or a number of rows, not {given!r}.")
    return found[2] or f"{found[1]}%"
