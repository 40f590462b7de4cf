"""Trying each rule's SQL and options without any data. A file's own columns are taken on trust, as text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from accel.base.errors import AccelError, UserError
from accel.datasets.manifest import Column
from accel.intake.steps.loading import opener_for
from accel.intake.steps.recognising import line_query
from accel.intake.steps.references import duckdb_sql
from accel.intake.steps.row_stages import control_rule, names_read
from accel.ops.checks import make_check
from accel.ops.links import Links
from accel.ops.row_blocks import Workbench
from accel.ops.rules import read_rules
from accel.sql.connection import Connection, SqlError
from accel.sql.expressions import compile_expression
from accel.sql.spelling import names_in
from accel.sql.views import Source
from accel.store.store import Store

_ALWAYS_THERE = {"id": "int64", **dict.fromkeys(("id_source", "id_norme", "periodicite", "validite"), "unicode")}
_BY_PREFIX = {"v_": "unicode", "i_": "int64"}


def faults_in(store: Store, trials: Iterable[Sequence[Any]]) -> list[str | None]:
    """What is wrong with each rule, or None. A trial is the name of a method of `_Checker`, and its arguments."""

    def fault(kind: str, *arguments: Any) -> str | None:
        try:
            getattr(checker, kind)(*arguments)
        except AccelError as error:
            return error.brief if isinstance(error, SqlError) else str(error)
        except RecursionError:
            return "It is nested too deeply. Split it over columns of restructure."
        return None

    with Connection(threads=1) as connection:
        checker = _Checker(store, connection)
        return [fault(*trial) for trial in trials]


class _Checker:
    def __init__(self, store: Store, connection: Connection) -> None:
        self._store, self._connection = store, connection
        self._types: dict[str, str] = {}
        self._control_names: set[str] = set()

    def match(self, sql: str) -> None:
        line_query(self._connection, sql, validity=False)

    def validity(self, sql: str) -> None:
        line_query(self._connection, sql, validity=True)

    def load(self, rules: Mapping[str, Any]) -> None:
        """It starts a ruleset."""
        self._types, self._control_names = dict(_ALWAYS_THERE), set()
        opener_for(rules)

    def restructure(self, name: str, sql: str) -> None:
        if name.strip().lower() in _ALWAYS_THERE or name.strip().lower().startswith("i_"):
            raise UserError("Intake sets this column itself. Give yours another name.")
        kind = "unicode"
        try:
            kind = self._type_of(sql, self._types)
        finally:
            # Later rules that read it are not at fault.
            self._types[name] = kind

    def control(self, written: Mapping[str, Any]) -> None:
        rule = control_rule(self._connection, written)
        types = _with_loaded(names_read(rule), self._types)
        try:
            (read,) = read_rules([rule], types)
        except UserError as error:
            # Read alone, every rule is the first. Its place says which it is.
            raise UserError(str(error).removeprefix("Rule 1: ").removeprefix(f"Rule {rule.get('name')!r}: ")) from None
        if read.kind == "check":
            self.filter(written["check"])
        elif read.kind not in ("unique", "values_from"):
            source = Source(self._store, [Column(name, kind, []) for name, kind in types.items()], 0)
            # Only conditions and the rules above need a job or a dataset.
            make_check(cast(Workbench, None), read, Links([], [source]), None)
        if read.name in self._control_names:
            raise UserError(f"An earlier rule is also called {read.name!r}. Give each its own name.")
        self._control_names.add(read.name)

    def filter(self, sql: str) -> None:
        self._type_of(sql, self._types, condition=True)

    def map(self, sql: str, keys: Sequence[str]) -> None:
        self._type_of(sql, self._types | dict.fromkeys(keys, "int64"))

    def _type_of(self, sql: str, types: Mapping[str, str], *, condition: bool = False) -> str:
        sql = duckdb_sql(self._connection, sql)
        try:
            return compile_expression(self._connection, "it", sql, _with_loaded(sql, types), condition=condition).type
        except SqlError as error:
            raise SqlError(error.brief.removeprefix(f"In it, {sql}\n").replace("Column 'it'", "It")) from None


def _with_loaded(sql: str, types: Mapping[str, str]) -> dict[str, str]:
    known = {name.lower() for name in types}
    names = {name.lower() for name in names_in(sql)} - known
    return {**{name: _BY_PREFIX[name[:2]] for name in sorted(names) if name[:2] in _BY_PREFIX}, **types}
