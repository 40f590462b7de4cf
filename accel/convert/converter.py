"""Typing rows that come in units, such as a folder's files or a dataset's pieces, as if they were one file.

    results = convert_units(units, Typing(types='auto'), job.write_part, remember=job.memoise_each)

Each unit's batches are drafted and remembered on their own, so the result depends neither on which thread is first
nor on what earlier jobs have seen. The verdict on whole columns comes from the drafts' accounts. A draft that it
contradicts is converted again, and that is remembered too.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, time
from decimal import Decimal
from functools import cache, partial
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NamedTuple, NoReturn, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.names import unified
from accel.base.parallel import ordered_map, piece_threads
from accel.convert.cells import whole
from accel.convert.columns import target_for
from accel.convert.drafts import Account, Draft, Drafter, rejected_in, removed_by
from accel.convert.objections import Failure, Objections
from accel.convert.rejects import CAUSE_TYPES, PLACE_TYPES, Rejects, places
from accel.convert.targets import TEXT_TYPES, Target, Typing
from accel.convert.verdicts import (
    KEPT_AS_TEXT,
    Choice,
    Survey,
    Verdict,
    choice_from,
    choices_in,
    decide_together,
    merged,
)
from accel.datasets.manifest import READ_AS, Column, Run, null_run, pack_columns, unpack_columns
from accel.datasets.origins import MOST_RUNS, Origin, Span, runs_within
from accel.datasets.parts import Part
from accel.datasets.rows import Batch, Progress, Rows, StoredRows, no_progress
from accel.datasets.types import arrow_type
from accel.identity.hashing import hash_record
from accel.identity.values import Encoded, decode, encode


class Remember(Protocol):
    """As `job.memoise_each`."""

    def __call__(
        self, step: str, inputs: Sequence[Any], compute: Callable[[int], Any], *, threads: int | None = None
    ) -> list[Any]: ...


def forget(step: str, inputs: Sequence[Any], compute: Callable[[int], Any], *, threads: int | None = None) -> list[Any]:
    return list(ordered_map(compute, range(len(inputs)), threads=threads))


@dataclass(frozen=True, kw_only=True)
class Unit:
    """Rows that are converted and remembered together. `content` is JSON-like, and determines them and the notes.

    `notes` gets what `open` gave, after it has been read, and returns JSON-like data to remember with the unit.
    `origin` gets that data. It is not remembered, so it may name the file. The unit starts at its `first_row`.
    Where reading has side effects, `again` gives the same batches without them.
    """

    content: Any
    open: Callable[[], Rows]
    origin: Callable[[Any], Origin]
    notes: Callable[[Any], Any] = lambda rows: None
    again: Callable[[], Rows] | None = None
    first_row: int = 0


@dataclass(frozen=True, kw_only=True)
class Converted:
    """One unit's result. Its `columns` have the types of the whole, and `details` are those of the whole.

    `changed` names the converted columns. `bad` has what `filter_bad` took out, and `spans` are the first stretches of
    the unit's rows that remain.
    """

    columns: Sequence[Column]
    rows: int
    details: Mapping[str, str]
    changed: Sequence[str]
    notes: Any
    bad: Sequence[Column]
    bad_rows: int
    spans: Sequence[Span]
    lines: Sequence[Sequence[int]] = ()
    stands_alone: bool = True


def convert_units(
    units: Sequence[Unit],
    typing: Typing,
    write_part: Callable[[pa.Table], Part],
    *,
    remember: Remember = forget,
    earlier: Callable[[Sequence[str]], Mapping[str, str]] = lambda names: {},
    threads: int | None = None,
    progress: Progress = no_progress,
    lend: bool = False,
    every_bad_cell: bool = False,
) -> list[Converted]:
    """InputError for bad cells, an ambiguous column, or a type that the chain refuses. There is at least one unit.

    `earlier` gives `earlier_choices` for the names of all the columns. `threads` is how many units are read at once,
    and `progress` is told of each one's own. With `lend`, stored columns that stay as they are keep their parts.
    `bad` has each bad row once, for its first bad cell, unless it is to have `every_bad_cell`.
    """
    drafter = partial(Drafter, typing, write_part=write_part, lend=lend, every_bad_cell=every_bad_cell)
    how = hash_record("typing", encode([asdict(typing), lend, every_bad_cell]))
    remember = partial(remember, threads=threads or piece_threads())

    def first_reading(index: int) -> dict[str, Any]:
        rows = units[index].open()
        if len(units) == 1:
            typing.check(list(rows.types), rows.origin.owner)
        own, is_stored = drafter(rows.types), isinstance(rows, StoredRows)
        each = partial(rows.map, threads=piece_threads()) if isinstance(rows, StoredRows) else rows.map
        drafts = list(each(own.draft, progress)) or [own.no_rows(is_stored=is_stored)]
        return {**_packed(drafts), "notes": units[index].notes(rows)}

    firsts = remember("convert", [[unit.content, how] for unit in units], first_reading)
    drafted = list(map(_Drafted, units, firsts))
    whole = _Whole(drafted, typing, earlier)
    whole.check_verdicts()
    wrong = [(unit, orders) for unit in drafted if (orders := whole.orders_for(unit))]

    def second_reading(index: int) -> dict[str, Any]:
        return _redrafted(*wrong[index], drafter)

    if wrong:
        seconds = remember("convert again", [[it.unit.content, how, orders] for it, orders in wrong], second_reading)
        for (unit, _), second in zip(wrong, seconds, strict=True):
            unit.amend(second)
    whole.check_cells()
    if rejecting := [unit for unit in drafted if unit.has_rejects]:
        inputs = [unit.bad_inputs() for unit in rejecting]
        found = remember("bad rows", inputs, lambda index: rejecting[index].packed_bad(write_part))
        for unit, packed in zip(rejecting, found, strict=True):
            unit.bad = packed
    return [whole.result(unit, write_part) for unit in drafted]


def convert_rows(
    rows: Rows,
    typing: Typing,
    write_part: Callable[[pa.Table], Part],
    *,
    earlier: Mapping[str, str] | None = None,
    progress: Progress = no_progress,
    every_bad_cell: bool = False,
    again: Rows | None = None,
) -> Converted:
    """`convert_units` for one stream, which is not remembered."""
    unit = Unit(content=None, open=lambda: rows, origin=lambda _: rows.origin, again=lambda: again or rows)
    given = earlier or {}
    (found,) = convert_units(
        [unit], typing, write_part, earlier=lambda _: given, progress=progress, every_bad_cell=every_bad_cell
    )
    origin = rows.origin.keeping(found.spans, found.rows) if found.bad_rows else rows.origin
    return replace(found, lines=origin.lines, stands_alone=not earlier)


def _packed(drafts: Sequence[Draft]) -> dict[str, Any]:
    """A column has one run for each draft. Each of its accounts has the filled cells and the drafts that gave it."""
    accounts: dict[str, dict[str, list[Any]]] = {}
    examples: dict[str, list[Any]] = {}
    start = 0
    for index, draft in enumerate(drafts):
        for name, account in draft.accounts.items():
            tally, survey = accounts.setdefault(name, {}).setdefault(account, [0, []]), draft.surveys[name]
            tally[0] += survey.filled
            tally[1].append(index)
            if survey.example:
                examples.setdefault(name, [start + survey.example[0], survey.example[1]])
        start += draft.rows
    columns = [
        Column(name, kind, [draft.part[name] if draft.part else null_run(0) for draft in drafts])
        for name, kind in drafts[0].types.items()
    ]
    outlines = [draft.outline() for draft in drafts]
    return {**pack_columns(columns), "drafts": outlines, "accounts": accounts, "examples": examples}


class _Order(NamedTuple):
    """To convert a draft again, with these packed verdicts. The other columns are left out if it is `in_part`."""

    draft: int
    verdicts: dict[str, Any]
    in_part: bool


class _Drafted:
    """A unit with its drafts. Its `columns` have the types from before they were converted."""

    def __init__(self, unit: Unit, packed: Mapping[str, Any]) -> None:
        self.unit, self.notes = unit, packed["notes"]
        self.columns = {column.name: column for column in unpack_columns(packed)}
        self.outlines: list[Mapping[str, Any]] = list(packed["drafts"])
        self.accounts: Mapping[str, Mapping[str, Any]] = packed["accounts"]
        self.examples: Mapping[str, Any] = packed["examples"]
        self.starts = list(accumulate((outline["rows"] for outline in self.outlines), initial=0))
        # For each converted column, the one of the whole that it is part of.
        self.members: dict[str, _WholeColumn] = {}
        self.bad: Mapping[str, Any] | None = None

    @property
    def origin(self) -> Origin:
        return self.unit.origin(self.notes)

    @property
    def has_rejects(self) -> bool:
        return any(outline["rejected"] for outline in self.outlines)

    def place(self, row: int) -> str:
        return self.origin.place(self.unit.first_row + row)

    def amend(self, redrafted: Mapping[str, Any]) -> None:
        runs = {name: list(column.runs) for name, column in self.columns.items()}
        for index, outline, part in redrafted["drafts"]:
            self.outlines[index] = outline
            for column in unpack_columns(part):
                runs[column.name][index] = column.runs[0]
        self.columns = {name: replace(column, runs=runs[name]) for name, column in self.columns.items()}

    def bad_inputs(self) -> list[Any]:
        origin, types = self.origin, [[name, column.type] for name, column in self.columns.items()]
        first = self.unit.first_row
        lines = [list(run) for run in runs_within(origin.lines, first, first + self.starts[-1])]
        return [self.outlines, types, first, origin.filename, lines]

    def rejects(self, write_part: Callable[[pa.Table], Part]) -> Rejects:
        return Rejects(write_part, PLACE_TYPES | CAUSE_TYPES, {name: it.type for name, it in self.columns.items()})

    def packed_bad(self, write_part: Callable[[pa.Table], Part]) -> dict[str, Any]:
        """The places are no part of a draft: they move when rows before the unit come or go."""
        bad, origin, removed = self.rejects(write_part), self.origin, []
        for start, outline in zip(self.starts, self.outlines, strict=False):
            if rejected := rejected_in(outline):
                removed.append(_row_numbers(removed_by(rejected), start))
            for part, mask in rejected:
                numbers = _row_numbers(mask, self.unit.first_row + start)
                bad.keep(bad.write(places(origin.filename, origin.lines, numbers)) | part)
        spans = _kept_spans(removed, self.starts[-1])
        return {**pack_columns(bad.columns()), "rows": sum(map(len, removed)), "spans": spans}


def _redrafted(unit: _Drafted, orders: Sequence[_Order], drafter: Callable[..., Drafter]) -> dict[str, Any]:
    rows = (unit.unit.again or unit.unit.open)()
    own, by_index = drafter(rows.types), {order.draft: order for order in orders}

    def batches() -> Iterator[tuple[_Order, Batch]]:
        needed = islice(rows.map(lambda batch: batch), max(by_index) + 1)
        return ((by_index[index], batch) for index, batch in enumerate(needed) if index in by_index)

    def redraft(found: tuple[_Order, Batch]) -> list[Any]:
        order, batch = found
        verdicts = {name: Verdict.unpacked(packed) for name, packed in order.verdicts.items()}
        draft = own.draft(batch, verdicts, only=verdicts if order.in_part else None)
        columns = [Column(name, "", [run]) for name, run in (draft.part or {}).items()]
        return [order.draft, draft.outline(), pack_columns(columns)]

    return {"drafts": list(ordered_map(redraft, batches(), threads=piece_threads()))}


@dataclass(eq=False)
class _WholeColumn:
    """A column of all the units that give it as text, or as one and the same type."""

    name: str
    target: Target
    # For each account, the filled cells and the number of drafts.
    tallies: dict[str, list[int]] = field(default_factory=dict)
    example: tuple[_Drafted, int, str] | None = None
    verdict: Verdict = field(init=False)
    # The accounts of the drafts that must be converted again, and of those that hold a narrower type.
    contradicted: set[str] = field(default_factory=set)
    narrower: set[str] = field(default_factory=set)


class _Whole:
    """The verdicts on all the units' columns, and what follows from them for each unit."""

    def __init__(
        self, units: Sequence[_Drafted], typing: Typing, earlier: Callable[[Sequence[str]], Mapping[str, str]]
    ) -> None:
        self._units, self._typing = units, typing
        layouts = list(dict.fromkeys(tuple(unit.columns) for unit in units))
        spellings = {own: dict(zip(own, it, strict=True)) for own, it in zip(layouts, unified(layouts), strict=True)}
        names = list(dict.fromkeys(name for spelled in spellings.values() for name in spelled.values()))
        typing.check(names, units[0].origin.owner)
        asked = typing.targets(names, "")
        self._earlier = {name: choice_from(it) for name, it in earlier(names).items()} if asked else {}
        self._objections = Objections(self._name, asked, self._earlier)
        self._columns: dict[tuple[str, str], _WholeColumn] = {}
        for unit in units:
            self._add(unit, spellings[tuple(unit.columns)], asked)
        self._decide(typing.within(names).defaults)
        self._details = dict(self._noted())

    def _add(self, unit: _Drafted, spelled: Mapping[str, str], asked: Mapping[str, Target]) -> None:
        for own, accounts in unit.accounts.items():
            name, kind = spelled[own], unit.columns[own].type
            key = name, "" if kind in TEXT_TYPES else kind
            if not (column := self._columns.get(key)):
                column = self._columns[key] = _WholeColumn(name, target_for(arrow_type(kind), asked[name]))
            unit.members[own] = column
            for account, (filled, drafts) in accounts.items():
                tally = column.tallies.setdefault(account, [0, 0])
                tally[0] += filled
                tally[1] += len(drafts)
        for own, (row, cell) in unit.examples.items():
            unit.members[own].example = unit.members[own].example or (unit, row, cell)

    def _decide(self, defaults: Mapping[str, Any]) -> None:
        read, columns = cache(Account.read), self._columns.values()
        surveys: dict[_WholeColumn, Survey] = {
            column: merged([read(account).survey(*tally) for account, tally in column.tallies.items()])
            for column in columns
        }
        earlier = {column: self._earlier[column.name] for column in columns if column.name in self._earlier}
        defaulted = {column for column in columns if column.name in defaults}
        targets = {column: column.target for column in columns}
        for column, verdict in decide_together(surveys, targets, earlier, defaulted).items():
            column.verdict = verdict
            for written in column.tallies:
                if not read(written).stands(verdict, column.target, filter_bad=self._typing.filter_bad):
                    column.contradicted.add(written)
                elif read(written).verdict.kind != verdict.kind:
                    column.narrower.add(written)

    def _noted(self) -> Iterator[tuple[str, str]]:
        for column in self._columns.values():
            choice = column.verdict.after(self._earlier.get(column.name, Choice()))
            if choice.pattern or choice.unit:
                yield READ_AS + column.name, str(choice)
            elif obstacle := column.verdict.obstacle:
                yield KEPT_AS_TEXT + column.name, f"not typed, because {obstacle.reason}"

    def _name(self) -> str:
        return " to ".join(dict.fromkeys(unit.origin.name for unit in (self._units[0], self._units[-1])))

    def check_verdicts(self) -> None:
        for column in self._columns.values():
            example = None
            if column.verdict.rivals and column.example:
                unit, row, cell = column.example
                example = unit.place(row), cell
            self._objections.check_verdict(column.name, column.verdict, example)

    def orders_for(self, unit: _Drafted) -> list[_Order]:
        """An order has no more of a verdict than its result depends on, since it is remembered by that."""
        filter_bad = self._typing.filter_bad
        wrong: dict[int, dict[str, Any]] = {}
        for name, column in unit.members.items():
            for index in _drafts_with(unit.accounts[name], column.contradicted):
                verdict = column.verdict if filter_bad or self._typing.defaults else replace(column.verdict, pattern="")
                wrong.setdefault(index, {})[name] = verdict.packed()
        return [
            _Order(index, verdicts, unit.outlines[index]["is_written"] and not filter_bad)
            for index, verdicts in sorted(wrong.items())
            if unit.outlines[index]["rows"]
        ]

    def check_cells(self) -> None:
        found: dict[_WholeColumn, tuple[tuple[int, int], Failure]] = {}
        for number, unit in enumerate(self._units):
            for start, outline in zip(unit.starts, unit.outlines, strict=False):
                for name, (row, cell, count) in outline["failures"].items():
                    position, known = found.get(unit.members[name], ((number, start + row), Failure(row, cell, 0)))
                    found[unit.members[name]] = position, replace(known, count=known.count + count)
        in_order = sorted(found.items(), key=lambda item: item[1][0])
        self._objections.check_cells(
            [
                (it.name, self._units[number].place(row), failure, it.verdict)
                for it, ((number, row), failure) in in_order
            ]
        )

    def result(self, unit: _Drafted, write_part: Callable[[pa.Table], Part]) -> Converted:
        columns, changed = [], []
        for name, drafted in unit.columns.items():
            kind, runs, member = drafted.type, list(drafted.runs), unit.members.get(name)
            if member and (member.verdict.reading is not None or member.verdict.is_empty):
                kind = member.verdict.kind
                changed.append(name)
                for index in _drafts_with(unit.accounts[name], member.narrower):
                    runs[index] = _widened(runs[index], kind)
            runs = [run for run in runs if run.rows]
            columns.append(Column(name, kind, runs, any(run.nulls for run in runs)))
            if member and member.name in self._earlier:
                self._objections.check_type(member.name, columns[-1])
        given = unit.starts[-1]
        if unit.bad:
            bad, bad_rows, spans = unpack_columns(unit.bad), unit.bad["rows"], [(a, b) for a, b in unit.bad["spans"]]
        else:
            bad, bad_rows, spans = (
                unit.rejects(write_part).columns() if self._typing.filter_bad else [],
                0,
                [(0, given)],
            )
        return Converted(
            columns=columns,
            rows=given - bad_rows,
            details=self._details,
            changed=changed,
            notes=unit.notes,
            bad=bad,
            bad_rows=bad_rows,
            spans=spans,
        )


def _drafts_with(accounts: Mapping[str, Any], wanted: set[str]) -> list[int]:
    return [index for account in wanted.intersection(accounts) for index in accounts[account][1]] if wanted else []


def _widened(run: Run, kind: str) -> Run:
    """A part may hold a narrower type than its column, but its bounds have the column's."""

    def bound(encoded: Encoded) -> Encoded:
        value = decode(encoded)
        if kind.startswith("decimal"):
            return encode(Decimal(f"{Decimal(value):.{arrow_type(kind).scale}f}"))
        return encode(float(value) if kind == "float64" else datetime.combine(value, time()))

    return run if run.low is None else run._replace(low=bound(run.low), high=bound(run.high))


def _row_numbers(mask: pa.Array, start: int) -> pa.Array:
    return pc.add(pc.indices_nonzero(mask).cast(pa.int64()), whole(start))


def _kept_spans(removed: Iterable[pa.Array], rows: int) -> list[Span]:
    """The first stretches of rows that are not among the `removed`."""
    numbers = (row for some in removed for row in some[: MOST_RUNS + 1].to_pylist())
    edges = islice(chain([-1], numbers, [rows]), MOST_RUNS + 2)
    return [(before + 1, after) for before, after in pairwise(edges) if before + 1 < after]


class _NotRemembered(Exception):
    pass


def remembered(
    memoise: Callable[[str, Any, Callable[[], Any]], Mapping[str, Any]],
    content: Any,
    earlier: Mapping[str, str],
    convert: Callable[[], Mapping[str, Any]],
) -> Mapping[str, Any]:
    """What `convert` gives, through `job.memoise`. A result that owes nothing to its chain serves in others too.

    The result has `columns`, `details` and `stands_alone` as `Converted.packed` does, and may have more.
    """

    def give_up() -> NoReturn:
        raise _NotRemembered

    if not earlier:
        return memoise("convert", content, convert)
    with suppress(_NotRemembered):
        alone = memoise("convert", content, give_up)
        if _holds_after(unpack_columns(alone["columns"]), alone["details"], earlier):
            return alone
    packed = memoise("convert in a chain", [content, earlier], convert)
    if packed["stands_alone"]:
        memoise("convert", content, lambda: packed)
    return packed


def _holds_after(columns: Sequence[Column], details: Mapping[str, str], earlier: Mapping[str, str]) -> bool:
    """Whether a result that stands alone is also the result in a chain that has made these choices."""
    own = choices_in(columns, details, earlier)
    return all(
        name in own and KEPT_AS_TEXT + name not in details and _hands_on(choice_from(own[name]), choice_from(before))
        for name, before in earlier.items()
    )


def _hands_on(own: Choice, before: Choice) -> bool:
    return (
        (own.kind, own.convention) == (before.kind, before.convention)
        and bool(own.pattern or not before.pattern)
        and before.unit in ("", own.unit)
    )
