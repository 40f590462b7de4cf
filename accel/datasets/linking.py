"""New datasets over the parts of old ones: linking and merging."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from accel.base.errors import DatasetUsageError, Setting
from accel.base.names import match_column
from accel.datasets.manifest import Column, Manifest

if TYPE_CHECKING:
    import pyarrow as pa

    from accel.datasets.dataset import Dataset
    from accel.datasets.parts import Part


class Host(Protocol):
    """The running job, as far as this layer needs it."""

    def add_dataset(self, manifest: Manifest, name: str, *, previous: Any) -> Dataset: ...

    def write_parts(self, tables: Iterable[pa.Table]) -> list[Part]: ...

    def scratch_folder(self) -> str: ...

    def report_reading(self, text: str | None) -> None:
        """What an iteration has come to, for the progress display. None when it is over."""


def linked(source: Dataset, keep: Iterable[str] | None, rename: Mapping[str, str | None]) -> Manifest:
    """`keep` holds names as they are after renaming. A renamed column replaces one that had its new name."""
    renamed = {source.column(old).name: new for old, new in rename.items()}
    names = {old: renamed.get(old, old) for old in source.columns if old in renamed or old not in renamed.values()}
    columns = [replace(source.column(old), name=new) for old, new in names.items() if new is not None]
    if keep is not None:
        present = [column.name for column in columns]
        kept = {match_column(name, present, source.full_id) for name in ([keep] if isinstance(keep, str) else keep)}
        columns = [column for column in columns if column.name in kept]
    if source.columns and not columns:
        raise DatasetUsageError(f"No column of {source.full_id} would be left. Keep at least one.")
    hashlabel = None if source.hashlabel is None else names.get(source.hashlabel)
    hashlabel = hashlabel if any(column.name == hashlabel for column in columns) else None
    return replace(source.manifest, columns=columns, hashlabel=hashlabel, parents=[source.full_id])


def merged(first: Dataset, second: Dataset, host: Host, *, allow_unrelated: bool) -> Manifest:
    both = f"{first.full_id} and {second.full_id}"
    one, other = first.manifest, second.manifest
    if one.rows != other.rows:
        raise DatasetUsageError(f"{both} cannot be merged: they have {one.rows:,} and {other.rows:,} rows.")
    if None not in (one.hashlabel, other.hashlabel) and one.hashlabel != other.hashlabel:
        raise DatasetUsageError(f"{both} are partitioned on different columns, so their rows do not line up.")
    if not allow_unrelated and not _ancestry(first) & _ancestry(second):
        raise DatasetUsageError(
            f"{both} have no common ancestor.",
            remedy=["If their rows line up, pass ", Setting("allow_unrelated", True), "."],
        )
    if one.slice_rows != other.slice_rows:
        one, other = in_current_slices(first, host), in_current_slices(second, host)
        if first.lines != second.lines or len({len(m.slice_rows) for m in (one, other) if m.slice_rows}) > 1:
            raise DatasetUsageError(f"{both} cannot be merged: their rows are divided differently between slices.")
    hashlabel = one.hashlabel if other.hashlabel is None else other.hashlabel
    if hashlabel in one.by_name and hashlabel in other.by_name:
        same = _same_values(first, one.by_name[hashlabel], other.by_name[hashlabel])
        if not same and one.hashlabel == other.hashlabel and not allow_unrelated:
            raise DatasetUsageError(
                f"{both} differ in their column {hashlabel!r}, so their rows do not line up. "
                "Build both with the same slice count."
            )
        hashlabel = hashlabel if same else other.hashlabel
    return replace(
        one,
        columns=list((one.by_name | other.by_name).values()),
        hashlabel=hashlabel,
        slice_rows=one.slice_rows or other.slice_rows,
        parents=[first.full_id, second.full_id],
    )


def in_current_slices(source: Dataset, host: Host) -> Manifest:
    """The dataset with its rows stored as its slices now read them. Only a rehashed one is written again."""
    if not source.needs_rehash:
        return source.manifest
    from accel.datasets.parts import columns_over

    lines = source.lines
    parts = [part for sliceno in range(len(lines)) for part in host.write_parts(source.batches(sliceno))]
    written = columns_over(parts, {name: column.type for name, column in source.columns.items()})
    columns = [replace(old, runs=new.runs) for old, new in zip(source.manifest.columns, written, strict=True)]
    return Manifest(
        columns=columns,
        rows=source.manifest.rows,
        hashlabel=source.hashlabel,
        slice_rows=lines,
        filename=source.filename,
        caption=source.caption,
    )


def _ancestry(dataset: Dataset) -> set[str]:
    found = {dataset.manifest.link_digest}
    visited = [dataset]
    for link in visited:
        parents = link.parent or ()
        for parent in parents if isinstance(parents, tuple) else [parents]:
            if parent not in visited:
                visited.append(parent)
                found.add(parent.manifest.link_digest)
    return found


def _same_values(owner: Dataset, one: Column, other: Column) -> bool:
    if one.runs == other.runs:
        return True
    from accel.datasets.rows import StoredRows

    tables = StoredRows.over(owner.store, [one, other]).tables()
    return all(table.column(0).equals(table.column(1)) for table in tables)
