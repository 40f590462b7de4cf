"""Checking the new links of a chain against rules: the rows that are kept, and a record of each broken rule."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError
from accel.convert.rejects import CAUSE_TYPES, PLACE_TYPES, Rejects, places
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import pack_columns, unpack_columns
from accel.datasets.origins import Span
from accel.datasets.parts import Part, columns_over
from accel.datasets.rows import Piece, StoredRows
from accel.identity.hashing import hash_record
from accel.ops.rules import Check, Rule, make_check
from accel.ops.workbench import Share, Workbench, end_to_end, rows_from
from accel.sql.expressions import described, readable

# `bad` has a row for each rule that a row breaks: these columns, and then the row as it was.
_RECORD_TYPES = PLACE_TYPES | {"rule": "unicode", "action": "unicode"} | CAUSE_TYPES
_EXAMPLES = 3


class RejectedError(InputError):
    """More rows of one link break a rule than its `reject_above` allows."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`broken` has the number of offenders for each rule's name."""

    kept: StoredRows
    bad: StoredRows
    rows: int
    broken: Mapping[str, int]


@dataclass(frozen=True)
class _Checked:
    kept: Part
    spans: Sequence[Span]
    bad: Part
    counts: Mapping[str, int]
    examples: Mapping[str, Sequence[tuple[int, str]]]


def control_rows(
    bench: Workbench, rows: StoredRows, rules: Sequence[Rule], previous: Dataset | None = None, *, remember: bool = True
) -> Outcome:
    """With `remember`, each link is memoised on its content, and with a `unique` rule on the rows before it too."""
    checks = cache(lambda: [make_check(bench, rule, rows, previous) for rule in rules])

    def compute(link: StoredRows, start: int) -> dict[str, Any]:
        bad = Rejects(bench.job.write_part, _RECORD_TYPES, link.types)
        return _LinkControl(bench, checks(), link, start, bad).run()

    looks_back = any(rule.kind == "unique" for rule in rules)
    earlier = ""
    for done in previous.chain() if previous and looks_back else ():
        earlier = hash_record("rows", [earlier, pack_columns(done.manifest.columns)])
    found, start = [], 0
    for link in rows.links:
        packed, run = pack_columns(link.columns), partial(compute, link, start)
        content = [packed, link.origin.filename, link.origin.lines, earlier, [rule.content for rule in rules]]
        found.append(bench.job.memoise("control", content, run) if remember else run())
        _refuse_too_many(rules, link, found[-1])
        earlier, start = hash_record("rows", [earlier, packed]) if looks_back else "", start + link.count
    return Outcome(
        kept=rows_from(rows, [Share.unpacked(own["kept"]) for own in found]),
        bad=StoredRows.over(rows.store, end_to_end([unpack_columns(own["bad"]) for own in found])),
        rows=rows.count,
        broken={rule.name: sum(own["counts"].get(rule.name, 0) for own in found) for rule in rules},
    )


def _refuse_too_many(rules: Sequence[Rule], link: StoredRows, found: Mapping[str, Any]) -> None:
    rows, name = link.count, link.origin.filename or link.origin.dataset
    lines = []
    for rule in rules:
        if rule.rejects(count := found["counts"].get(rule.name, 0), rows):
            lines.append(
                f"{name} is rejected: {count:,} of {rows:,} rows ({count / rows:.2%}) break the rule "
                f"{rule.name!r}, which allows {rule.reject_above}."
            )
            lines += [f"  {link.place(row)}: {why}" for row, why in found["examples"][rule.name]]
    if lines:
        raise RejectedError(
            "\n".join(lines), remedy="Correct the data, or raise reject_above to see them all in 'bad'."
        )


@dataclass(frozen=True)
class _LinkControl:
    """`start` is the link's first row, counted over all the new links."""

    bench: Workbench
    checks: Sequence[Check]
    link: StoredRows
    start: int
    bad: Rejects

    def run(self) -> dict[str, Any]:
        needed = {name for check in self.checks for name in check.reads}
        done = self.bench.map(self._check, self.link, needed)
        for piece in done:
            self.bad.keep(piece.bad)
        counts = sum((Counter(piece.counts) for piece in done), Counter[str]())
        kept = Share(self.link.columns, [(0, self.link.count)])
        if any(check.rule.excludes for check in self.checks):
            columns = columns_over([piece.kept for piece in done], self.link.types)
            kept = Share(columns, [span for piece in done for span in piece.spans])
        examples = {name: [own for piece in done for own in piece.examples.get(name, ())] for name in counts}
        return {
            "kept": kept.packed(),
            "bad": pack_columns(self.bad.columns()),
            "counts": counts,
            "examples": {name: own[:_EXAMPLES] for name, own in examples.items()},
        }

    def _check(self, piece: Piece) -> _Checked:
        masks = [(check, check.offenders(piece, self.start)) for check in self.checks]
        broken = {check.rule.name: (check, mask) for check, mask in masks if mask.true_count}
        bad: Part = {}
        if broken:
            records = pa.concat_tables(self._records(check, mask, piece) for check, mask in broken.values())
            # The sort is stable, so a row's rules keep their order.
            bad = self.bad.write(records.take(pc.sort_indices(records["row"])))
        kept, spans = {}, []
        if excluding := [mask for check, mask in masks if check.rule.excludes]:
            keep = pc.invert(reduce(pc.or_, excluding))
            kept, spans = piece.kept(keep, self.bench.job.write_part), piece.spans(keep)
        counts = {name: mask.true_count for name, (_, mask) in broken.items()}
        examples = {name: _examples(check, mask, piece) for name, (check, mask) in broken.items()}
        return _Checked(kept, spans, bad, counts, examples)

    def _records(self, check: Check, mask: pa.Array, piece: Piece) -> pa.Table:
        rows, origin = piece.table.filter(mask), self.link.origin
        numbers = pc.add(pc.indices_nonzero(mask).cast(pa.int64()), piece.first_row)
        values = [rows[name] for name in check.reads]
        why = {
            "rule": check.rule.name,
            "action": "exclude" if check.rule.excludes else "keep",
            "column": ", ".join(check.reads) or None,
            "value": described(check.reads, values) if len(values) > 1 else readable(values[0]) if values else None,
            "reason": check.reason,
        }
        return self.bad.records(places(origin.filename or "", origin.lines, numbers), why, rows=rows)


def _examples(check: Check, mask: pa.Array, piece: Piece) -> list[tuple[int, str]]:
    rows = pc.indices_nonzero(mask)[:_EXAMPLES]
    values = [piece.values[name].take(rows) for name in check.reads]
    shown = described(check.reads, values).to_pylist() if values else ["The row"] * len(rows)
    return [
        (piece.first_row + row, f"{text} {check.reason}") for row, text in zip(rows.to_pylist(), shown, strict=True)
    ]
