"""Adding checked rows to a table: at its end, or by key."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.names import match_column
from accel.datasets.combining import aligned
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest
from accel.datasets.reading import blocks
from accel.loads.steps.findings import SAMPLE_ROWS, row_places, samples
from accel.loads.steps.patterns import patterns_of
from accel.ops.merging import Policy, Revision, changed_rows, merge_by_key
from accel.runtime.running_job import RunningJob
from accel.sql.expressions import described


def add_rows(job: RunningJob, table: Dataset | None, rows: Dataset, keys: Sequence[str]) -> dict[str, Any]:
    """Returns the report. The job gets a default dataset only if the table changes."""
    job.store.observer.looked(rows.job_id, "details")
    shown: list[dict[str, Any]] = []
    if table and keys:
        policy = _Sampling([match_column(key, rows.columns, "The file") for key in keys])
        merged = merge_by_key(job, table, rows, policy.keys, policy)
        manifest, previous = merged.rows.manifest(details=patterns_of(table) | patterns_of(rows)), None
        counts, shown = {"added": merged.counts["added"], "updated": merged.counts["changed"]}, policy.shown
    else:
        columns = aligned([*(table.chain() if table else ()), rows])[-1]
        manifest, previous = replace(rows.manifest, columns=columns), table
        counts = {"added": manifest.rows}
    if not table or any(counts.values()) or manifest.by_name.keys() - {n for it in table.chain() for n in it.columns}:
        job.add_dataset(manifest, previous=previous)
    before = sum(link.manifest.rows for link in previous.chain()) if previous else 0
    return {"counts": counts, "samples": shown + _added_samples(job, manifest, counts["added"], before)}


def _added_samples(job: RunningJob, manifest: Manifest, added: int, rows_before: int) -> list[dict[str, Any]]:
    start = manifest.rows - added
    found = []
    for block in blocks(job.store, manifest.columns, start, start + min(added, SAMPLE_ROWS)):
        first = rows_before + block.first_row
        found += samples("added", row_places(pa.arange(first, first + block.rows)), after=block.read())
    return found


def _keeping_nulls(old: pa.ChunkedArray, new: pa.ChunkedArray) -> pa.ChunkedArray:
    """A file has a blank for null and for empty text alike, so a blank does not replace a null."""
    if not (old.null_count and (pa.types.is_string(new.type) or pa.types.is_large_string(new.type))):
        return new
    return pc.if_else(pc.and_(old.is_null(), pc.equal(new, "")), None, new)


class _Sampling(Policy):
    """A plain upsert that keeps a few of its changes, the same ones whichever thread is first."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self.shown: list[dict[str, Any]] = []
        self._lock = threading.Lock()

    def revise(self, old: pa.Table, new: pa.Table) -> Revision:
        new = pa.table({name: _keeping_nulls(old[name], new[name]) for name in new.column_names})
        first = pc.indices_nonzero(changed_rows(old, new))[:SAMPLE_ROWS]
        if len(first):
            before, after = old.select(new.column_names).take(first), new.take(first)
            found = samples("updated", described(self.keys, after.select(self.keys).columns).to_pylist(), before, after)
            with self._lock:
                self.shown = sorted([*self.shown, *found], key=lambda sample: sample["place"])[:SAMPLE_ROWS]
        return super().revise(old, new)
