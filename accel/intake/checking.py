"""Trying each rule's SQL and options without any data. A file's own columns are taken on trust, as text."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from accel.datasets.manifest import Column
from accel.error import AccelError, UserError
from accel.formats.sql.checks import make_check
from accel.formats.sql.connection import Connection, SqlError
from accel.formats.sql.expressions import compile_expression
from accel.formats.sql.links import Links
from accel.formats.sql.pieces import Workbench
from accel.formats.sql.rules import read_rules
from accel.formats.sql.spelling import names_in
from accel.formats.sql.views import Source
from accel.intake.rules import Model, Place, Problem, Rules, Ruleset
from accel.intake.stage_rules import mapped_tables, with_lookup
from accel.standard.intake.loading import opener_for
from accel.standard.intake.recognising import line_query
from accel.standard.intake.references import duckdb_sql, key_column, without_braces
from accel.standard.intake.row_stages import control_rule, names_read
from accel.store.store import Store

_ALWAYS_THERE = {"id": "int64", **dict.fromkeys(("id_source", "id_norme", "periodicite", "validite"), "unicode")}
_BY_PREFIX = {"v_": "unicode", "i_": "int64"}


def problems_in(store: Store, rules: Rules) -> list[Problem]:
    with Connection(threads=1) as connection:
        checker = _Checker(store, connection)
        for norm in rules.norms.values():
            for query in norm.match, norm.validity:
                with checker.at(query.place):
                    line_query(connection, query.text, validity=query is norm.validity)
            for ruleset in norm.rulesets:
                checker.check(ruleset, rules.models.get(norm.model))
    return list(dict.fromkeys([*rules.problems, *checker.problems]))


class _Checker:
    def __init__(self, store: Store, connection: Connection) -> None:
        self._store, self._connection = store, connection
        self.problems: list[Problem] = []

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        try:
            yield
        except AccelError as error:
            self.problems.append(Problem(place, error.cause if isinstance(error, SqlError) else str(error)))

    def check(self, ruleset: Ruleset, model: Model | None) -> None:
        with self.at(ruleset.place / "load"):
            opener_for(ruleset.load)
        types = dict(_ALWAYS_THERE)
        for name, sql in ruleset.restructure.items():
            kind = "unicode"
            with self.at(sql.place):
                if name.strip().lower() in _ALWAYS_THERE or name.lower().startswith("i_"):
                    raise UserError("Intake sets this column itself. Give yours another name.")
                kind = self._type_of(sql.text, types)
            types[name] = kind
        names = set()
        for index, rule in enumerate(ruleset.control):
            with self.at(ruleset.place / "control" / index):
                if (name := self._control(rule, types)) in names:
                    raise UserError(f"An earlier rule is also called {name!r}. Give each its own name.")
                names.add(name)
        if ruleset.filter:
            with self.at(ruleset.filter.place):
                self._type_of(ruleset.filter.text, types, condition=True)
        if model:
            self._mapping(ruleset, model, types)

    def _mapping(self, ruleset: Ruleset, model: Model, types: dict[str, str]) -> None:
        def resolved(sql: str) -> str:
            return without_braces(sql, model.name, model.tables).strip().lower()

        for table in model.tables.values():
            for name, sql in ruleset.map.get(table.name, {}).items():
                if name in table.automatic and resolved(sql.text) != resolved(table.automatic[name]):
                    cause = f"Intake fills in this field. Write {table.automatic[name]}, or leave it out."
                    self.problems.append(Problem(sql.place, cause))
        keys: dict[str, str] = {}
        for table, expressions in mapped_tables(model, ruleset):
            for name in (name for name in expressions if name not in table.automatic):
                with self.at(ruleset.map[table.name][name].place):
                    own = {key_column(other): "int64" for other in table.refers_to if other in keys}
                    self._type_of(expressions[name], types | own)
            keys[table.name] = "int64"

    def _type_of(self, sql: str, types: Mapping[str, str], *, condition: bool = False) -> str:
        sql = duckdb_sql(self._connection, sql)
        try:
            return compile_expression(self._connection, "it", sql, _with_loaded(sql, types), condition=condition).type
        except SqlError as error:
            raise SqlError(error.cause.removeprefix(f"In it, {sql}\n").replace("Column 'it'", "It")) from None

    def _control(self, written: Mapping[str, Any], types: Mapping[str, str]) -> str:
        """Gives the rule's name."""
        rule = control_rule(self._connection, with_lookup(self._store, written))
        types = _with_loaded(names_read(rule), types)
        try:
            (read,) = read_rules([rule], types)
        except UserError as error:
            # Read alone, every rule is the first. Its place says which it is.
            raise UserError(str(error).removeprefix("Rule 1: ").removeprefix(f"Rule {rule.get('name')!r}: ")) from None
        if read.kind == "check":
            self._type_of(written["check"], types, condition=True)
        elif read.kind not in ("unique", "values_from"):
            source = Source(self._store, [Column(name, kind, []) for name, kind in types.items()], 0)
            # Only conditions and the rules above need a job or a dataset.
            make_check(cast(Workbench, None), read, Links([], [source]), None)
        return read.name


def _with_loaded(sql: str, types: Mapping[str, str]) -> dict[str, str]:
    known = {name.lower() for name in types}
    names = {name.lower() for name in names_in(sql)} - known
    return {**{name: _BY_PREFIX[name[:2]] for name in sorted(names) if name[:2] in _BY_PREFIX}, **types}
