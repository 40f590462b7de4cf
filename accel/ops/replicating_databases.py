"""`replicate` for a database: a table, a query, or every table."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import unquote

from accel.base.errors import InputError, UserError
from accel.base.names import find_column
from accel.dotdict import DotDict
from accel.identity.credentials import hide_in_url
from accel.identity.hashing import hash_file
from accel.ops.importing import Imported, Shaping, add_datasets, counts, from_options, store_rows
from accel.runtime.running_job import RunningJob
from accel.sources.copies import Copy, Database, match_table
from accel.sources.postgresql import open_postgresql
from accel.sources.sqlite import open_sqlite

_BY_TABLE = ("types", "defaults", "rename")


def replicate_database(job: RunningJob, options: Mapping[str, Any], previous: Any) -> DotDict:
    name, table, query = hide_in_url(options["url"]), options["table"], options["query"]
    if table is None and query is None:
        return counts(list(_every_table(job, name, options, previous)))
    if table is not None and query is not None:
        raise UserError("Give either 'table' or 'query'.")
    path, shaping = f"{job.scratch_folder()}/rows", from_options(Shaping, options)
    with _open(job, options) as database:
        copy = (
            database.copy_query(query, path, job.progress)
            if table is None
            else database.copy_table(table, path, job.progress)
        )
    name += "" if table is None else f", table {table}"
    return add_datasets(job, _store(job, name, copy, shaping, previous), name, previous)


def _open(job: RunningJob, options: Mapping[str, Any]) -> AbstractContextManager[Database]:
    scheme, _, rest = options["url"].partition("://")
    if scheme.lower() != "sqlite":
        return open_postgresql(options["url"], options["timeout"], job.scratch_folder())
    if not rest.startswith("/"):
        raise UserError("A SQLite file is sqlite:///shop.db in the input directory, or sqlite:////data/shop.db.")
    path = job.input_filename(rest[1:])
    return open_sqlite(path if os.path.exists(path) else job.input_filename(unquote(rest[1:])), options["timeout"])


def _every_table(job: RunningJob, name: str, options: Mapping[str, Any], previous: Any) -> Iterator[Imported]:
    if options["discard"] or options["filter_bad"]:
        raise UserError("'discard' and 'filter_bad' need a 'table' or a 'query'.")
    earlier = {dataset.name: dataset for dataset in previous.job.datasets} if previous else {}
    with _open(job, options) as database:
        if not (tables := database.tables()):
            raise InputError(f"{name} has no tables.")
        shapings = {table: _shaping_of(table, tables, name, options) for table in tables}
        for table, shaping in shapings.items():
            copy = database.copy_table(table, f"{job.scratch_folder()}/rows", job.progress)
            label, before = f"{name}, table {table}", earlier.get(table)
            imported = _store(job, label, copy, shaping, before)
            job.add_dataset(imported.manifest(label), table, previous=before)
            yield imported


def _shaping_of(table: str, tables: list[str], database: str, options: Mapping[str, Any]) -> Shaping:
    """For a whole database, the options that name columns have a dict for each table."""
    own = dict(options)
    for option in _BY_TABLE:
        if not isinstance(given := options[option], Mapping):
            continue
        for name, value in given.items():
            if not (isinstance(value, Mapping) or (option == "types" and find_column(name, tables))):
                raise UserError(
                    f"For a whole database, {option!r} takes a dict for each table, as in "
                    f"{ {table: {name: value}} }. For one table, give 'table'."
                )
        own[option] = {match_table(name, tables, database): value for name, value in given.items()}.get(table)
    if not own["types"] and options["types"]:
        own["timezone"] = None
    return from_options(Shaping, own)


def _store(job: RunningJob, name: str, copy: Copy, shaping: Shaping, previous: Any) -> Imported:
    content = [hash_file(copy.path), list(copy.types.items()), copy.details, bool(copy.sort_folder)]
    return store_rows(job, name, lambda: copy, content, shaping, previous)
