"""The strategies of `archive`: what a snapshot taken at some time does to the rows that are there."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import DatasetUsageError, InputError, Setting, UserError
from accel.base.names import find_column, matched
from accel.datasets.combining import concatenated
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import LATE_SNAPSHOT, Manifest
from accel.datasets.rows import StoredRows
from accel.ops.keys import key_columns, refuse_bad_keys
from accel.ops.merging import Merged, Policy, Revision, by_name, changed_rows, count_true, merge_by_key
from accel.runtime.running_job import RunningJob

_AS_OF = "as of"
_TIME = pa.timestamp("us")


class _Timed(Policy):
    """Numbers the rows, and knows the newest time that the archive has seen."""

    unread = ("table_key", "create_timestamp")

    def __init__(self, into: Dataset | None, at: datetime) -> None:
        links = into.chain() if into else None
        self.at = pa.scalar(at, _TIME)
        self.newest: datetime = max(at, (links and links.max("update_timestamp")) or at)
        self._first_key: int = ((links and links.max("table_key")) or 0) + 1

    def stamp(self, before: int, rows: int) -> Mapping[str, pa.Array]:
        first = self._first_key + before
        special = {"table_key": pa.arange(first, first + rows), "valid_to": pa.nulls(rows, _TIME)}
        times = pa.repeat(self.at, rows)
        return {name: special.get(name, times) for name in self.own}


class _Overwrite(_Timed):
    own: Mapping[str, str] = {"table_key": "int64", "create_timestamp": "datetime", "update_timestamp": "datetime"}

    def revise(self, old: pa.Table, new: pa.Table) -> Revision:
        newer = pc.greater(old["update_timestamp"], self.at).fill_null(False)
        values = by_name(new)
        if outdated := count_true(newer):
            values = {name: pc.if_else(newer, old[name], given) for name, given in values.items()}
        changed = count_true(changed_rows(old, pa.table(values)))
        values["update_timestamp"] = pc.max_element_wise(old["update_timestamp"], self.at)
        return Revision(values, {"changed": changed, "unchanged": len(new) - changed - outdated, "outdated": outdated})


class _History(_Timed):
    own: Mapping[str, str] = {
        "table_key": "int64",
        "valid_from": "datetime",
        "valid_to": "datetime",
        "update_timestamp": "datetime",
    }
    guards = ("valid_from", "valid_to")

    def eligible(self, guards: pa.Table) -> pa.ChunkedArray:
        """The versions that were valid at the snapshot's time."""
        begun, ended = (pc.less_equal(guards[name], self.at) for name in self.guards)
        return pc.and_not(begun.fill_null(True), ended.fill_null(False))

    def revise(self, old: pa.Table, new: pa.Table) -> Revision:
        changed = changed_rows(old, new)
        seen = old["update_timestamp"]
        values = {
            "valid_to": pc.if_else(changed, self.at, old["valid_to"]),
            "update_timestamp": pc.if_else(changed, seen, pc.max_element_wise(seen, self.at)),
        }
        versions = pa.table(by_name(old) | by_name(new)).filter(changed)
        return Revision(values, {"changed": len(versions), "unchanged": len(new) - len(versions)}, versions)


_POLICIES: dict[str, type[_Timed]] = {"overwrite": _Overwrite, "history": _History}


def archive(
    job: RunningJob,
    source: Dataset,
    into: Dataset | None,
    keys: Sequence[str],
    strategy: str | None,
    at: object,
    allow_missing: Any = None,
) -> tuple[Manifest, dict[str, int]]:
    """The archive after a snapshot, and how many of the snapshot's rows were added, changed, unchanged or outdated."""
    taken = _as_utc(at)
    if not (strategy or keys) and into and {"table_key", "update_timestamp"} <= into.columns.keys():
        remedy = ("Pass its keys, or ", Setting("strategy", "rebuild"), " to replace all its rows.")
        raise UserError(f"{into} is archived by key.", remedy=remedy)
    strategy = strategy or ("overwrite" if keys else "rebuild")
    if strategy == "rebuild":
        merged, newest = _rebuild(job, source, into, keys, taken)
    else:
        merged, newest = _accumulate(job, source, into, keys, strategy, taken, allow_missing)
    details = {"strategy": strategy} | ({_AS_OF: str(newest)} if newest else {})
    if taken != newest:
        details[LATE_SNAPSHOT] = str(taken)
    return merged.rows.manifest(details=details), {"outdated": 0, **merged.counts}


def _accumulate(
    job: RunningJob,
    source: Dataset,
    into: Dataset | None,
    keys: Sequence[str],
    strategy: str,
    at: datetime | None,
    allow_missing: Any,
) -> tuple[Merged, datetime]:
    """The archive after this snapshot, and the time of its newest one."""
    if not (keys and at):
        raise UserError(f"The strategy {strategy} needs keys: the columns that identify a row, as in keys=['id'].")
    _check_columns(source, into, strategy)
    if into and allow_missing is not True:
        allowed = [allow_missing] if isinstance(allow_missing, str) else allow_missing or []
        _refuse_renamed(source, into, allowed, _POLICIES[strategy].own)
    policy = _POLICIES[strategy](into, at)
    merged = merge_by_key(job, into, source, keys, policy)
    differing = merged.counts["added"] + merged.counts["changed"]
    if strategy == "history" and at < policy.newest and differing:
        raise InputError(
            f"This snapshot, of {at}, is older than {into}, which reaches {policy.newest}, and {differing:,} of its "
            "rows differ from the history for that time. Archive snapshots in order: revert the table to a version "
            "from before this one, and take the later ones again."
        )
    return merged, policy.newest


def _rebuild(
    job: RunningJob, source: Dataset, into: Dataset | None, keys: Sequence[str], at: datetime | None
) -> tuple[Merged, datetime | None]:
    """The snapshot alone, unless `into` is known to be newer."""
    rows = StoredRows.of(source.chain())
    if into and into.columns and not any(find_column(name, into.columns) for name in rows.types):
        raise InputError(
            f"{source.full_id} has none of the archive's columns, such as {next(iter(into.columns))!r}, so it may be "
            "another feed or an error message. To replace the archive with it all the same, leave out 'into'."
        )
    if keys:
        refuse_bad_keys(key_columns(rows, keys), job.scratch_folder())
    counts = {"added": rows.count, "changed": 0, "unchanged": 0}
    if into and at:
        into.store.observer.looked(into.job_id, "details")
        newest = _as_utc(into.manifest.details.get(_AS_OF))
        if newest and newest > at:
            kept = _bare(StoredRows.of(into.chain()), into.manifest.caption)
            counts |= {"added": 0, "outdated": rows.count}
            return Merged(kept, counts), newest
    # A caption is content. Without it, a table would not take the same rows at a later time, and so forget that time.
    return Merged(_bare(rows, f"{_AS_OF} {at}" if at else None), counts), at


def _bare(rows: StoredRows, caption: str | None) -> StoredRows:
    """Without their file and their slices, which an archive does not keep."""
    return StoredRows(rows.store, rows.columns, rows.count, caption=caption)


def _as_utc(at: Any) -> datetime | None:
    """Without a time zone. A time that has none is taken to be in UTC."""
    try:
        at = datetime.fromisoformat(at) if isinstance(at, str) else at
    except ValueError:
        raise UserError(f"'at' is {at!r}, which is not a time. Write it as '2024-03-05 10:30'.") from None
    if isinstance(at, datetime):
        return at.astimezone(UTC).replace(tzinfo=None) if at.tzinfo else at
    if isinstance(at, date):
        return datetime.combine(at, time())
    if at is not None:
        raise UserError(f"'at' must be a datetime, a date or ISO text, not {at!r}.")
    return None


def _check_columns(source: Dataset, into: Dataset | None, strategy: str) -> None:
    own = _POLICIES[strategy].own
    for link in source.chain():
        for name in link.columns:
            if find_column(name, own):
                raise DatasetUsageError(
                    f"{link.full_id} has a column {name!r}, which the strategy {strategy} keeps for itself. "
                    "Rename it first, with dataset_rename_columns."
                )
    types = {column.name: column.type for column in concatenated(into.chain())} if into else own
    if lacking := [f"{name} ({kind})" for name, kind in own.items() if types.get(name) != kind]:
        raise DatasetUsageError(
            f"{into} was not archived with the strategy {strategy}: it has no {', '.join(lacking)}. "
            "Keep its strategy, or start a new archive with into=None."
        )
    try:
        concatenated([*into.chain(), *source.chain()] if into else [])
    except DatasetUsageError as conflict:
        raise DatasetUsageError(
            str(conflict),
            remedy="Either declare the archive's type with types={...} where the feed is staged, or convert "
            "the archive with sql, as in: SELECT * REPLACE (code::text AS code)",
        ) from None


def _refuse_renamed(source: Dataset, into: Dataset, allowed: Sequence[str], own: Mapping[str, str]) -> None:
    """The old column would keep its last values for ever, and look current."""
    brought, kept = ([column.name for column in concatenated(dataset.chain())] for dataset in (source, into))
    pairs = matched(brought, kept)
    new = [name for name in brought if name not in pairs]
    gone = [name for name in kept if name not in (*pairs.values(), *own) and not find_column(name, allowed)]
    if new and gone:
        raise InputError(
            f"The snapshot lacks {', '.join(map(repr, gone))} and brings {', '.join(map(repr, new))}, "
            "so a column was renamed or the header is missing.",
            place=source.full_id,
            remedy=[
                *("Stage the feed with ", Setting("rename", dict(zip(new, gone, strict=False)))),
                *(". If these are different columns, pass ", Setting("allow_missing", [*allowed, *gone]), "."),
            ],
        )
