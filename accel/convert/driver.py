"""Typing a file or a dataset, piece by piece.

Each piece is converted under the reading that its own cells speak for. Pieces share nothing, so the result cannot
depend on which thread is first. The verdict on whole columns comes at the end, and a piece that it contradicts is
converted again.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import AccelError, UserError
from accel.base.names import match_column
from accel.base.parallel import ordered_map, piece_threads
from accel.convert.cells import whole
from accel.convert.chaining import KEPT_AS_TEXT, READ_AS
from accel.convert.choices import Choice, choice_from
from accel.convert.columns import ColumnPiece, Outcome, default_value, first_true, shown, target_for
from accel.convert.converted import Converted
from accel.convert.objections import OTHERS, Failure, Objections
from accel.convert.rejects import CAUSE_TYPES, PLACE_TYPES, Origin, names_in_bad, rejected_rows
from accel.convert.targets import AUTO, TEXT_TYPES, Target, target_of
from accel.convert.verdicts import Survey, Verdict, decide, merged
from accel.datasets.arrays import is_text, value_type
from accel.datasets.manifest import Column, Run, null_run
from accel.datasets.parts import Part, columns_over
from accel.datasets.types import arrow_type, storable_type, type_name
from accel.identity.values import decode, encode

_NO_CHOICE = Choice()
# On the short columns of a wide file, kernels end so soon that threads would mostly be handing the GIL to each other.
# So one thread converts, while the others parse and write.
_SHORT_COLUMNS = threading.Lock()
_FEW_ROWS = 16_384


@dataclass(frozen=True, kw_only=True)
class Typing:
    """`types` is 'auto', or a type for each column, where the name '*' stands for all the others."""

    types: str | Mapping[str, str] = AUTO
    defaults: Mapping[str, Any] = field(default_factory=dict)
    filter_bad: bool = False
    timezone: str | None = None

    def targets(self, names: Sequence[str], owner: str) -> dict[str, Target]:
        types = {OTHERS: self.types} if isinstance(self.types, str) else self.types
        if not isinstance(types, Mapping) or not all(isinstance(it, str) for pair in types.items() for it in pair):
            raise UserError(f"types={self.types!r}: give 'auto', or a dict such as {{'price': 'decimal(12,2)'}}.")
        specs = dict.fromkeys(names, types[OTHERS]) if OTHERS in types else {}
        specs |= {match_column(name, names, owner): spec for name, spec in types.items() if name != OTHERS}
        targets = {}
        for name in filter(specs.__contains__, names):
            try:
                targets[name] = self.target(specs[name])
            except AccelError as error:
                raise UserError(f"The type of column {name!r}: {error}") from None
        return targets

    def target(self, spec: str) -> Target:
        return target_of(spec, self.timezone)


@dataclass(frozen=True)
class Piece:
    """Rows of which some columns are `stored` already. `table` may lack those; `whole` then reads them all."""

    table: pa.Table
    stored: Mapping[str, Run] = field(default_factory=dict)
    whole: Callable[[], pa.Table] | None = None


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A converted piece. `part` is None if it has failures. `schema` is that of the table that it came in."""

    rows: int
    schema: pa.Schema
    targets: Mapping[str, Target]
    surveys: Mapping[str, Survey]
    verdicts: Mapping[str, Verdict]
    failures: Mapping[str, Failure]
    part: Part | None = None
    rejected: Part | None = None
    rejected_rows: pa.Array | None = None


class Converter:
    """`names` are the columns, `earlier` comes from `earlier_choices`, and `owner` names the source in errors.

    `source_types` are needed only where the pieces' Arrow types do not tell them.
    """

    def __init__(
        self,
        typing: Typing,
        names: Sequence[str],
        *,
        write_part: Callable[[pa.Table], Part],
        earlier: Mapping[str, str] | None = None,
        owner: str = "The source",
        source_types: Mapping[str, str] | None = None,
    ) -> None:
        self._names = list(names)
        self._targets = typing.targets(names, owner)
        self._defaults = {match_column(name, names, owner): value for name, value in typing.defaults.items()}
        if untyped := sorted(self._defaults.keys() - self._targets.keys()):
            raise UserError(f"Column {untyped[0]!r} has a default but no type. Give it one, or drop the default.")
        self._source_types = source_types or {}
        for name, kind in self._source_types.items():
            fitting = (AUTO,) if kind == "datetime" and typing.timezone else (AUTO, kind)
            if kind not in TEXT_TYPES and name in self._targets and self._targets[name].kind in fitting:
                del self._targets[name]
        self._filter_bad = typing.filter_bad
        self._earlier = {name: choice_from(it) for name, it in (earlier or {}).items()}
        self._write_part = write_part

    @property
    def wanted(self) -> Collection[str]:
        """The columns that have to be read."""
        return self._targets.keys()

    def draft(self, piece: pa.Table | Piece) -> Draft:
        """Convert and write one piece. Safe from any thread."""
        return self._convert(piece, None)

    def finish(
        self,
        drafts: Sequence[Draft],
        *,
        again: Callable[[Sequence[int]], Iterable[pa.Table | Piece]],
        origin: Origin,
    ) -> Converted:
        """Raises InputError for bad cells, an ambiguous column, or a type that the chain cannot take."""
        drafts = list(drafts) or [self.draft(self._no_rows())]
        starts = list(accumulate((draft.rows for draft in drafts), initial=0))
        targets = {name: target for draft in drafts for name, target in draft.targets.items()}
        surveys = {name: merged([draft.surveys.get(name, Survey()) for draft in drafts], starts) for name in targets}
        verdicts = self._decide(targets, surveys, self._earlier)
        objections = Objections(origin, self._targets, self._earlier)
        for name, verdict in verdicts.items():
            objections.check_verdict(name, verdict, surveys[name].example)
        if wrong := [index for index, draft in enumerate(drafts) if not _agrees(draft, verdicts)]:
            redone = ordered_map(lambda piece: self._convert(piece, verdicts), again(wrong), threads=piece_threads())
            for index, draft in zip(wrong, redone, strict=True):
                drafts[index] = draft
        objections.check_cells([draft.failures for draft in drafts], starts, verdicts)
        changed = {name: it.kind for name, it in verdicts.items() if it.reading is not None or it.is_empty}
        columns = columns_over((draft.part or {} for draft in drafts), self._types_before(drafts) | changed)
        for column in columns:
            objections.check_type(column)
        removed = [
            pc.add(draft.rejected_rows, whole(start))
            for start, draft in zip(starts, drafts, strict=False)
            if draft.rejected_rows is not None
        ]
        bad_rows = sum(map(len, removed))
        return Converted(
            columns=columns,
            rows=starts[-1] - bad_rows,
            lines=origin.lines_without(pa.chunked_array(removed)) if removed else list(origin.lines),
            details=self._details(verdicts),
            bad=self._bad_columns(drafts, removed, origin) if self._filter_bad else [],
            bad_rows=bad_rows,
            changed=list(changed),
            stands_alone=self._stands_alone(targets, surveys, verdicts),
        )

    def _no_rows(self) -> pa.Table:
        return pa.table(
            {name: pa.array([], arrow_type(self._source_types.get(name, "unicode"))) for name in self._names}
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

    def _convert(self, piece: pa.Table | Piece, verdicts: Mapping[str, Verdict] | None) -> Draft:
        piece = piece if isinstance(piece, Piece) else Piece(piece)
        with _SHORT_COLUMNS if len(piece.table) < _FEW_ROWS else nullcontext():
            draft, outcomes = self._converted(piece.table, verdicts)
        return draft if outcomes is None else self._written(draft, piece, outcomes)

    def _converted(
        self, table: pa.Table, verdicts: Mapping[str, Verdict] | None
    ) -> tuple[Draft, dict[str, Outcome] | None]:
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
        draft = Draft(
            rows=len(table),
            schema=table.schema,
            targets=targets,
            surveys=surveys,
            verdicts=verdicts,
            failures={},
        )
        if not is_settled:
            return draft, None
        if failing and not self._filter_bad:
            firsts = {name: first_true(bad) for name, bad in failing.items()}
            failures = {
                name: Failure(at, shown(given[name], at), failing[name].true_count) for name, at in firsts.items()
            }
            return replace(draft, failures=failures), None
        return draft, outcomes

    def _written(self, draft: Draft, piece: Piece, outcomes: Mapping[str, Outcome]) -> Draft:
        table, stored = piece.table, piece.stored
        failing = [outcome.bad for outcome in outcomes.values() if outcome.bad.true_count]
        bad = reduce(pc.or_, failing) if failing else None
        if bad is not None:
            table, stored = piece.whole() if piece.whole else table, {}
            rejected = self._write_part(rejected_rows(table, bad, outcomes))
            draft = replace(draft, rejected=rejected, rejected_rows=pc.indices_nonzero(bad).cast(pa.int64()))
        blank = [name for name, it in draft.targets.items() if _is_blank(draft.surveys[name], draft.verdicts[name], it)]
        left_out = {*stored, *blank}
        given = zip(table.column_names, table.columns, strict=True)
        columns = {name: values for name, values in given if name not in left_out}
        columns |= {name: outcome.values for name, outcome in outcomes.items()}
        new = pa.Table.from_arrays(list(columns.values()), names=list(columns))
        if bad is not None:
            new = new.filter(pc.invert(bad))
        rows = draft.rows - (bad.true_count if bad is not None else 0)
        written = self._write_part(new) if len(new) else dict.fromkeys(new.column_names, null_run(0))
        for name in outcomes:
            if draft.verdicts[name].kind == "float64" and columns[name].type == pa.int64():
                written[name] = _with_float_bounds(written[name])
        return replace(draft, part={**stored, **dict.fromkeys(blank, null_run(rows)), **written})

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

    def _types_before(self, drafts: Sequence[Draft]) -> dict[str, str]:
        found = {field.name: type_name(storable_type(field.type)) for field in drafts[0].schema}
        return {name: self._source_types.get(name) or found[name] for name in self._names}

    def _bad_columns(self, drafts: Sequence[Draft], removed: Sequence[pa.Array], origin: Origin) -> list[Column]:
        places = [self._write_part(origin.places(rows)) for rows in removed]
        rejected = [draft.rejected for draft in drafts if draft.rejected]
        originals = dict(zip(names_in_bad(self._names), self._types_before(drafts).values(), strict=True))
        return [*columns_over(places, PLACE_TYPES), *columns_over(rejected, CAUSE_TYPES | originals)]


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


def _agrees(draft: Draft, verdicts: Mapping[str, Verdict]) -> bool:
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
