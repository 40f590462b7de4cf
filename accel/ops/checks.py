"""Finding the rows that break a rule. An empty cell breaks only `required`, and a condition that it makes null."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import AccelError, UserError
from accel.convert import convert_values
from accel.convert.targets import is_number
from accel.datasets.dataset import Dataset
from accel.datasets.types import arrow_type
from accel.ops.links import Links
from accel.ops.row_blocks import Piece, Workbench
from accel.ops.rules import Rule
from accel.query.comparing import compared_as
from accel.sql.connection import Connection
from accel.sql.expressions import readable
from accel.sql.views import Source, add_view

# Given values without empty text, which of them are fine.
_Accepts = Callable[[pa.ChunkedArray], pa.Array | pa.ChunkedArray]
_MOST_LISTED = 10
_PLAIN_NUMBER = r"^ *[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)? *$"
_ISO_DATE = "yyyy-MM-dd[[ ]['T']HH:mm[:ss[.SSS]][XXX]]"


@dataclass(frozen=True)
class Check:
    """`offenders` gives a mask for a piece of the link that starts at that row of the new links."""

    rule: Rule
    reads: Sequence[str]
    reason: str
    offenders: Callable[[Piece, int], pa.Array]


def make_check(bench: Workbench, rule: Rule, links: Links, previous: Dataset | None) -> Check:
    types = links.sources[0].types
    if rule.kind == "check":
        return _condition(bench, rule, types)
    if rule.kind == "unique":
        return _listed(rule, "repeats an earlier row", _repeats(bench, rule, links, previous))
    if rule.kind == "values_from":
        return _listed(rule, f"is not in the other dataset's {rule.argument.column}", _strangers(bench, rule, links))
    if rule.kind == "required":
        return Check(rule, rule.columns, "is empty", lambda piece, _: _any_blank(piece, rule.columns))
    try:
        reason, accepts = _acceptance(rule, types[rule.columns[0]])
        accepts(pa.chunked_array([pa.nulls(1, arrow_type(types[rule.columns[0]]))]))
    except (AccelError, pa.ArrowException, UnicodeError) as error:
        raise UserError(f"Rule {rule.name!r}: {error}") from None

    def offenders(piece: Piece, _: int) -> pa.Array:
        values = piece.values[rule.columns[0]]
        if values.type == pa.string():
            values = pc.if_else(pc.equal(values, ""), None, values)
        return pc.and_not_kleene(values.is_valid(), accepts(values)).fill_null(True).combine_chunks()

    return Check(rule, rule.columns, reason, offenders)


def _condition(bench: Workbench, rule: Rule, types: dict[str, str]) -> Check:
    expression = bench.expression(f"rule {rule.name!r}", rule.argument, types, condition=True)

    def offenders(piece: Piece, _: int) -> pa.Array:
        with bench.connection.twin() as connection:
            return pc.invert(expression.evaluate(connection, piece.coded, piece.rows)).combine_chunks()

    return Check(rule, [*dict.fromkeys([*rule.columns, *expression.reads])], f"fails {rule.argument}", offenders)


def _any_blank(piece: Piece, names: Sequence[str]) -> pa.Array:
    def blank(values: pa.ChunkedArray) -> pa.ChunkedArray:
        if values.type != pa.string():
            return values.is_null()
        return pc.or_(pc.equal(values, ""), pc.utf8_is_space(values)).fill_null(True)

    return reduce(pc.or_, (blank(piece.values[name]) for name in names)).combine_chunks()


def _acceptance(rule: Rule, column_type: str) -> tuple[str, _Accepts]:
    """Why a value would be refused, and the test."""
    given = rule.argument
    if rule.kind == "pattern":
        # Alone first: inside our brackets, an unbalanced pattern could pass for another.
        pc.match_substring_regex(pa.array([""]), given)
        return f"does not match {given}", lambda values: pc.match_substring_regex(readable(values), rf"\A(?:{given})\z")
    if rule.kind == "values":
        allowed = _as_column(given, column_type)
        shown = ", ".join(map(str, given[:_MOST_LISTED])) + (", ..." if len(given) > _MOST_LISTED else "")
        return f"is not one of: {shown}", lambda values: pc.is_in(values, allowed)
    if rule.kind == "length":
        least, most = given[0] or 0, 2**31 if given[1] is None else given[1]
        span = f"at least {least}" if given[1] is None else f"{least}" if least == most else f"{least} to {most}"

        def fits(values: pa.ChunkedArray) -> pa.Array:
            lengths = pc.utf8_length(readable(values))
            return pc.and_(pc.greater_equal(lengths, least), pc.less_equal(lengths, most))

        return f"does not have {span} characters", fits
    return f"is not a {rule.kind}{f' like {given}' if given else ''}", _readable_as(rule.kind, given, column_type)


def _as_column(values: Sequence[Any], column_type: str) -> pa.Array:
    kind = arrow_type(column_type)
    cells = [value if isinstance(value, bytes) else str(value).encode() for value in values if value is not None]
    try:
        return pa.array(cells, pa.binary()).cast(kind if kind == pa.binary() else pa.string()).cast(kind)
    except pa.ArrowException as error:
        raise UserError(f"The values must fit the column's type, {column_type}. {error}") from None


def _readable_as(kind: str, pattern: str, column_type: str) -> _Accepts:
    """Never a guessed form, which could differ from one part of a column to the next."""
    stored = arrow_type(column_type)
    if pa.types.is_temporal(stored) if kind == "date" else is_number(column_type):
        return lambda values: values.is_valid()
    if kind == "number" and not pattern:
        return lambda values: pc.match_substring_regex(readable(values), _PLAIN_NUMBER)
    spec = f"float64:{pattern}" if kind == "number" else f"datetime:{pattern or _ISO_DATE}"
    return lambda values: pc.invert(convert_values(readable(values), spec, timezone="UTC").bad)


def _listed(rule: Rule, reason: str, rows: pa.Array) -> Check:
    """`rows` are the offenders' numbers, in order."""

    def offenders(piece: Piece, link_start: int) -> pa.Array:
        start = link_start + piece.first_row
        first, last = (bisect_left(rows, edge, key=lambda row: row.as_py()) for edge in (start, start + piece.rows))
        return pc.is_in(pa.arange(start, start + piece.rows), rows[first:last])

    return Check(rule, rule.columns, reason, offenders)


def _repeats(bench: Workbench, rule: Rule, links: Links, previous: Dataset | None) -> pa.Array:
    """The rows of the earlier chain count as earlier rows."""
    earlier = previous.chain() if previous else []
    skipped = sum(link.manifest.rows for link in earlier)
    source = Source.of([*earlier, *links.datasets], rule.columns)
    names = [f"c{place}" for place in range(len(rule.columns))]
    keys = ", ".join(names)
    with Connection(spill=bench.job.scratch_folder()) as connection:
        add_view(connection, "numbered", source, names, row_number="n")
        firsts = (
            f"SELECT {keys}, min(n) AS earliest FROM numbered WHERE {_filled(source)} GROUP BY ALL HAVING count(*) > 1"
        )
        repeats = f"FROM numbered JOIN ({firsts}) USING ({keys}) WHERE n > earliest AND n >= {skipped}"
        return connection.table(f"SELECT n - {skipped} {repeats} ORDER BY 1").column(0).combine_chunks()


def _strangers(bench: Workbench, rule: Rule, links: Links) -> pa.Array:
    source = Source.of(links.datasets, rule.columns)
    other = Source.of(rule.argument.dataset.chain(), [rule.argument.column])
    kind = compared_as(source.columns[0], other.columns[0])
    with Connection(spill=bench.job.scratch_folder()) as connection:
        add_view(connection, "numbered", source, ["c0"], row_number="n")
        add_view(connection, "other", other, ["allowed"])
        strangers = f"FROM numbered ANTI JOIN other ON c0::{kind} = allowed::{kind} WHERE {_filled(source)}"
        return connection.table(f"SELECT n {strangers} ORDER BY 1").column(0).combine_chunks()


def _filled(source: Source) -> str:
    tests = ("<> ''" if column.type in ("unicode", "ascii") else "IS NOT NULL" for column in source.columns)
    return " AND ".join(f"c{place} {test}" for place, test in enumerate(tests))
