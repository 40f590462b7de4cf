"""Typing a stream of rows, piece by piece.

    converted = convert_rows(rows, Typing(types='auto'), job.write_part, earlier=earlier_choices(previous, rows.types))

Each piece is converted under the reading that its own cells speak for. Pieces share nothing, so the result cannot
depend on which thread is first. The verdict on whole columns comes at the end, and a piece that it contradicts is
converted again.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate, chain, islice, pairwise
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import UserError
from accel.base.names import match_column
from accel.base.parallel import ordered_map, piece_threads
from accel.convert.cells import Text, whole
from accel.convert.columns import ColumnPiece, Outcome, default_value, first_true, shown, target_for
from accel.convert.objections import Failure, Objections
from accel.convert.readings import TextReading
from accel.convert.rejects import CAUSE_TYPES, PLACE_TYPES, Rejects, places
from accel.convert.targets import AUTO, TEXT_TYPES, Target, Typing
from accel.convert.verdicts import (
    KEPT_AS_TEXT,
    Choice,
    Survey,
    Verdict,
    choice_from,
    choices_in,
    decide,
    merged,
)
from accel.datasets.manifest import READ_AS, Column, Run, null_run, pack_columns, unpack_columns
from accel.datasets.origins import MOST_RUNS, Origin, Span
from accel.datasets.parts import Part, columns_over
from accel.datasets.rows import Batch, Piece, Progress, Rows, StoredRows, no_progress
from accel.datasets.types import arrow_type, is_text, storable_type, type_name, value_type, without_dictionary
from accel.identity.values import decode, encode

_NO_CHOICE = Choice()
# On the short columns of a wide file, kernels end so soon that threads would mostly be handing the GIL to each other.
# So one thread converts, while the others parse and write.
_SHORT_COLUMNS = threading.Lock()
_FEW_ROWS = 16_384


@dataclass(frozen=True, kw_only=True)
class Converted:
    """`columns`, `rows`, `lines` and `details` are for a manifest, and `bad` has what `filter_bad` took out.

    `changed` names the converted columns. `stands_alone` says that no earlier link had any say in the result.
    """

    columns: Sequence[Column]
    rows: int
    lines: Sequence[Sequence[int]]
    details: Mapping[str, str]
    bad: Sequence[Column]
    bad_rows: int
    changed: Sequence[str]
    stands_alone: bool

    def packed(self) -> dict[str, Any]:
        return {**vars(self), "columns": pack_columns(self.columns), "bad": pack_columns(self.bad)}

    @classmethod
    def unpacked(cls, packed: Mapping[str, Any]) -> "Converted":
        return cls(**{**packed, "columns": unpack_columns(packed["columns"]), "bad": unpack_columns(packed["bad"])})


def convert_rows(
    rows: Rows,
    typing: Typing,
    write_part: Callable[[pa.Table], Part],
    *,
    earlier: Mapping[str, str] | None = None,
    progress: Progress = no_progress,
    lend: bool = False,
    every_bad_cell: bool = False,
    again: Rows | None = None,
) -> Converted:
    """Convert and store the rows. InputError for bad cells, an ambiguous column, or a type that the chain refuses.

    `earlier` comes from `earlier_choices`. With `lend`, stored columns that stay as they are keep their parts.
    `bad` has each bad row once, for its first bad cell, unless it is to have `every_bad_cell`.
    Where reading `rows` has side effects, `again` is the same rows without them. Few streams are read twice.
    """
    is_stored = isinstance(rows, StoredRows)
    conversion = _Conversion(
        typing,
        list(rows.types),
        write_part=write_part,
        earlier=earlier,
        owner=rows.origin.owner,
        stored_types=rows.types if is_stored else None,
        lend=lend,
        every_bad_cell=every_bad_cell,
    )

    def batches_at(indexes: Sequence[int]) -> Iterable[Batch]:
        wanted, batches = set(indexes), (again or rows).map(lambda batch: batch)
        return (batch for index, batch in enumerate(islice(batches, max(wanted) + 1)) if index in wanted)

    if isinstance(rows, StoredRows):
        drafts = list(rows.map(conversion.draft, progress, threads=piece_threads()))
    else:
        drafts = list(rows.map(conversion.draft, progress))
    # A file's lines are known only now. Its path is no content, so unlike a dataset's filename it stays out of `bad`.
    return conversion.finish(drafts, batches_at, rows.origin, rows.origin.filename if is_stored else None)


@dataclass(frozen=True, kw_only=True)
class _Draft:
    """A converted piece. `part` is None if it has failures. `schema` is that of the table that it came in.

    `rejected` has the records for `bad`, each with a mask of the rows that they are about.
    """

    rows: int
    schema: pa.Schema
    targets: Mapping[str, Target]
    surveys: Mapping[str, Survey]
    verdicts: Mapping[str, Verdict]
    failures: Mapping[str, Failure] = field(default_factory=dict)
    part: Part | None = None
    rejected: Sequence[tuple[Part, pa.Array]] = ()

    @property
    def removed(self) -> pa.Array:
        return reduce(pc.or_, [mask for _, mask in self.rejected]) if self.rejected else pa.array([], pa.bool_())


class _Conversion:
    """Without `stored_types`, the pieces' Arrow types say what the columns are."""

    def __init__(
        self,
        typing: Typing,
        names: Sequence[str],
        *,
        write_part: Callable[[pa.Table], Part],
        earlier: Mapping[str, str] | None,
        owner: str,
        stored_types: Mapping[str, str] | None,
        lend: bool,
        every_bad_cell: bool,
    ) -> None:
        self._names = names
        self._targets = typing.targets(names, owner)
        self._defaults = {match_column(name, names, owner): value for name, value in typing.defaults.items()}
        if untyped := sorted(self._defaults.keys() - self._targets.keys()):
            raise UserError(f"Column {untyped[0]!r} has a default but no type. Give it one, or drop the default.")
        self._stored_types = stored_types or {}
        for name, kind in self._stored_types.items():
            fitting = (AUTO,) if kind == "datetime" and typing.timezone else (AUTO, kind)
            if kind not in TEXT_TYPES and name in self._targets and self._targets[name].kind in fitting:
                del self._targets[name]
        self._filter_bad, self._lend, self._every_bad_cell = typing.filter_bad, lend, every_bad_cell
        self._earlier = {name: choice_from(it) for name, it in (earlier or {}).items()}
        self._write_part = write_part

    def draft(self, batch: Batch, verdicts: Mapping[str, Verdict] | None = None) -> _Draft:
        """Convert and write one piece, by default under its own verdicts. Safe from any thread."""
        if isinstance(batch, Piece):
            lent = batch.stored if self._lend else {}
            read = [place for place, name in enumerate(self._names) if name in self._targets or name not in lent]
            table = batch.needed.select(read or range(len(self._names))).read(keep_dictionaries=True)
        else:
            lent, table = {}, batch.table
        with _SHORT_COLUMNS if len(table) < _FEW_ROWS else nullcontext():
            draft, outcomes = self._converted(table, verdicts)
        if outcomes is None:
            return draft
        if any(outcome.bad.true_count for outcome in outcomes.values()):
            # Rows move, so nothing can be lent.
            table, lent = batch.table if self._lend else table, {}
            draft = replace(draft, rejected=self._rejected(table, outcomes))
        return replace(draft, part=lent | self._written(draft, table, outcomes, lent))

    def finish(
        self,
        drafts: list[_Draft],
        batches_at: Callable[[Sequence[int]], Iterable[Batch]],
        origin: Origin,
        filename: str | None,
    ) -> Converted:
        if not drafts:
            empty = _NoRows({name: self._stored_types.get(name, "unicode") for name in self._names})
            return self.finish([self.draft(empty)], lambda _: [empty], origin, filename)
        starts = list(accumulate((draft.rows for draft in drafts), initial=0))
        targets = {name: target for draft in drafts for name, target in draft.targets.items()}
        surveys = {name: merged([draft.surveys.get(name, Survey()) for draft in drafts], starts) for name in targets}
        verdicts = self._decide(targets, surveys, self._earlier)
        objections = Objections(origin, self._targets, self._earlier)
        for name, verdict in verdicts.items():
            objections.check_verdict(name, verdict, surveys[name].example)
        if wrong := [index for index, draft in enumerate(drafts) if not _agrees(draft, verdicts)]:
            redone = ordered_map(lambda it: self.draft(it, verdicts), batches_at(wrong), threads=piece_threads())
            for index, draft in zip(wrong, redone, strict=True):
                drafts[index] = draft
        objections.check_cells([draft.failures for draft in drafts], starts, verdicts)
        changed = {name: it.kind for name, it in verdicts.items() if it.reading is not None or it.is_empty}
        before = self._types_in(drafts[0].schema)
        columns = columns_over((draft.part or {} for draft in drafts), before | changed)
        for column in columns:
            objections.check_type(column)
        bad = Rejects(self._write_part, PLACE_TYPES | CAUSE_TYPES, before)
        for start, draft in zip(starts, drafts, strict=False):
            for part, mask in draft.rejected:
                bad.keep(bad.write(places(filename, origin.lines, _row_numbers(mask, start))) | part)
        bad_rows = sum(draft.removed.true_count for draft in drafts)
        kept = starts[-1] - bad_rows
        return Converted(
            columns=columns,
            rows=kept,
            lines=(origin.keeping(_kept_spans(drafts, starts), kept) if bad_rows else origin).lines,
            details=self._details(verdicts),
            bad=bad.columns() if self._filter_bad else [],
            bad_rows=bad_rows,
            changed=list(changed),
            stands_alone=self._stands_alone(targets, surveys, verdicts),
        )

    def _decide(
        self, targets: Mapping[str, Target], surveys: Mapping[str, Survey], earlier: Mapping[str, Choice]
    ) -> dict[str, Verdict]:
        def verdict(name: str, file_marks: Iterable[str]) -> Verdict:
            has_default = name in self._defaults
            return decide(
                surveys[name],
                targets[name],
                earlier.get(name, _NO_CHOICE),
                has_default=has_default,
                file_marks=file_marks,
            )

        # As if the file had decimal commas, so that no column takes 1.500 for a fraction before that is known.
        verdicts = {name: verdict(name, {","}) for name in targets}
        if doubtful := [name for name in targets if verdicts[name].rivals]:
            proven = {Choice(it.kind, it.pattern) for it in verdicts.values() if it.is_proven and not it.rivals}
            marks = {choice.convention for choice in proven} & {".", ","}
            verdicts |= {name: verdict(name, marks) for name in doubtful}
        return verdicts

    def _converted(
        self, table: pa.Table, verdicts: Mapping[str, Verdict] | None
    ) -> tuple[_Draft, dict[str, Outcome] | None]:
        """There are no outcomes if the piece is not to be written."""
        given = dict(zip(table.column_names, table.columns, strict=True))
        targets = {
            name: target_for(given[name], target)
            for name, target in self._targets.items()
            if name in given and _needs_converting(value_type(given[name]), target)
        }
        columns, surveys = {}, {}
        for name, target in targets.items():
            # One column at a time, while its bytes are in the processor's cache.
            columns[name] = ColumnPiece(given[name], target)
            surveys[name] = columns[name].survey()
        is_final, is_settled = verdicts is not None, True
        verdicts = verdicts or self._decide(targets, surveys, self._earlier)
        outcomes = {}
        for name, column in columns.items():
            verdict, target = verdicts[name], targets[name]
            if verdict.reading is not None and not _is_blank(surveys[name], verdict, target):
                outcome = column.convert(verdict, _part_type(verdict, target, surveys[name]))
                try:
                    outcomes[name] = self._with_defaults(name, outcome, verdict, target)
                except UserError:
                    # The default may yet suit the type of the whole column.
                    if is_final:
                        raise
                    is_settled = False
        failing = {name: outcome.bad for name, outcome in outcomes.items() if outcome.bad.true_count}
        draft = _Draft(rows=len(table), schema=table.schema, targets=targets, surveys=surveys, verdicts=verdicts)
        if not is_settled:
            return draft, None
        if failing and not self._filter_bad:
            firsts = {name: first_true(bad) for name, bad in failing.items()}
            failures = {
                name: Failure(at, shown(given[name], at), failing[name].true_count) for name, at in firsts.items()
            }
            return replace(draft, failures=failures), None
        return draft, outcomes

    def _rejected(self, table: pa.Table, outcomes: Mapping[str, Outcome]) -> list[tuple[Part, pa.Array]]:
        failing = {name: outcome for name, outcome in outcomes.items() if outcome.bad.true_count}
        bad = Rejects(self._write_part, CAUSE_TYPES, self._types_in(table.schema))
        found = []
        for some in [{name: failing[name]} for name in failing] if self._every_bad_cell else [failing]:
            mask = reduce(pc.or_, [outcome.bad for outcome in some.values()])
            rows = table.filter(mask)
            found.append((bad.write(bad.records(_first_causes(rows, mask, some), rows=rows)), mask))
        return found

    def _written(self, draft: _Draft, table: pa.Table, outcomes: Mapping[str, Outcome], lent: Collection[str]) -> Part:
        blank = [name for name, it in draft.targets.items() if _is_blank(draft.surveys[name], draft.verdicts[name], it)]
        left_out = {*lent, *blank}
        given = zip(table.column_names, table.columns, strict=True)
        columns = {name: values for name, values in given if name not in left_out}
        columns |= {name: outcome.values for name, outcome in outcomes.items()}
        new = pa.Table.from_arrays(list(columns.values()), names=list(columns))
        if draft.rejected:
            new = new.filter(pc.invert(draft.removed))
        written = self._write_part(new) if len(new) else dict.fromkeys(new.column_names, null_run(0))
        for name in outcomes:
            if draft.verdicts[name].kind == "float64" and columns[name].type == pa.int64():
                written[name] = _with_float_bounds(written[name])
        return dict.fromkeys(blank, null_run(draft.rows - draft.removed.true_count)) | written

    def _with_defaults(self, name: str, outcome: Outcome, verdict: Verdict, target: Target) -> Outcome:
        has_default = name in self._defaults
        if target.empty_is_bad and (has_default or self._filter_bad):
            outcome = replace(outcome, bad=outcome.values.is_null())
        if not has_default or not outcome.bad.true_count:
            return outcome
        default = default_value(self._defaults[name], target, verdict, name)
        values = pc.if_else(outcome.bad, default, outcome.values.cast(default.type))
        return replace(outcome, values=values, bad=pc.and_not(outcome.bad, outcome.bad))

    def _details(self, verdicts: Mapping[str, Verdict]) -> dict[str, str]:
        details = {}
        for name, verdict in verdicts.items():
            choice = verdict.after(self._earlier.get(name, _NO_CHOICE))
            if choice.pattern or choice.unit:
                details[READ_AS + name] = str(choice)
            elif verdict.obstacle:
                details[KEPT_AS_TEXT + name] = f"not typed, because {verdict.obstacle.reason}"
        return details

    def _stands_alone(
        self, targets: Mapping[str, Target], surveys: Mapping[str, Survey], verdicts: Mapping[str, Verdict]
    ) -> bool:
        alone = self._decide(targets, surveys, {}) if self._earlier else verdicts
        handed_on = any(
            not verdicts[name].is_proven and it.pattern for name, it in self._earlier.items() if name in verdicts
        )
        return alone == verdicts and not handed_on

    def _types_in(self, schema: pa.Schema) -> dict[str, str]:
        """Before any is converted."""
        return dict(self._stored_types) or {field.name: type_name(storable_type(field.type)) for field in schema}


@dataclass(frozen=True)
class _NoRows:
    types: Mapping[str, str]

    @property
    def table(self) -> pa.Table:
        return pa.table({name: pa.array([], arrow_type(kind)) for name, kind in self.types.items()})


def _needs_converting(kind: pa.DataType, target: Target) -> bool:
    if target.kind == AUTO:
        return is_text(kind)
    if target.kind == "unicode":
        return kind != pa.string() or getattr(target.readings[0], "strip", False)
    return True


def _is_blank(survey: Survey, verdict: Verdict, target: Target) -> bool:
    """Whether the piece's column becomes a run of nulls."""
    return not survey.filled and (verdict.is_empty or (verdict.reading is not None and not target.empty_is_bad))


def _part_type(verdict: Verdict, target: Target, survey: Survey) -> str:
    """Whole numbers are stored as such, so that a late fraction does not undo the pieces before it."""
    fit = survey.fits.get(verdict.reading or 0)
    if verdict.kind == "float64" and target.kind in (AUTO, "number") and fit:  # noqa: SIM102
        if not fit.traits.marks & {"fraction", "exponent", "special", "long integer"}:
            return "int64"
    return verdict.kind


def _agrees(draft: _Draft, verdicts: Mapping[str, Verdict]) -> bool:
    """Whether converting the piece under `verdicts` would give what it has."""
    if draft.part is None and not draft.failures:
        return False
    for name, target in draft.targets.items():
        own, final, survey = draft.verdicts[name], verdicts[name], draft.surveys[name]
        if _is_blank(survey, own, target) and _is_blank(survey, final, target):
            continue
        if own.is_empty or (own.reading is None) != (final.reading is None):
            return False
        if own.reading is None or final.reading is None:
            continue
        fits = [survey.fits.get(verdict.reading or 0) for verdict in (own, final)]
        if own.reading != final.reading and not (fits[0] and fits[1] and fits[0].results == fits[1].results):
            return False
        if _part_type(own, target, survey) != _part_type(final, target, survey):
            return False
        # Rejected rows and defaults carry the verdict itself.
        has_misfits = not fits[0] or fits[0].rows < survey.filled
        if (
            own.spec != final.spec
            and not draft.failures
            and (draft.rejected or (has_misfits and own.kind != final.kind))
        ):
            return False
    return True


def _with_float_bounds(run: Run) -> Run:
    return (
        run
        if run.low is None
        else run._replace(low=encode(float(decode(run.low))), high=encode(float(decode(run.high))))
    )


def _first_causes(rows: pa.Table, mask: pa.Array, outcomes: Mapping[str, Outcome]) -> dict[str, pa.Array]:
    """The first bad cell in each of the `rows`, which are those that `mask` picks."""
    causes = dict.fromkeys(CAUSE_TYPES, pa.nulls(len(rows), pa.string()))
    for name, outcome in reversed(list(outcomes.items())):
        reason = f"expected {outcome.spec}".encode(errors="backslashreplace").decode()
        found = {"column": name, "value": _as_text(rows[name]), "reason": reason}
        here = outcome.bad.filter(mask)
        causes = {key: pc.if_else(here, found[key], causes[key]) for key in causes}
    return causes


def _as_text(values: pa.ChunkedArray) -> pa.Array:
    values = without_dictionary(values)
    if values.type != pa.binary():
        return values.cast(pa.string())
    escaping = TextReading(lambda cell: cell.decode(errors="backslashreplace"))
    return escaping.read(Text(values.fill_null(b"").view(pa.string()))).values


def _row_numbers(mask: pa.Array, start: int) -> pa.Array:
    return pc.add(pc.indices_nonzero(mask).cast(pa.int64()), whole(start))


def _kept_spans(drafts: Sequence[_Draft], starts: Sequence[int]) -> list[Span]:
    """The first stretches of rows that are not removed."""
    removed = (
        row
        for draft, start in zip(drafts, starts, strict=False)
        for row in _row_numbers(draft.removed, start)[: MOST_RUNS + 1].to_pylist()
    )
    edges = islice(chain([-1], removed, starts[-1:]), MOST_RUNS + 2)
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
