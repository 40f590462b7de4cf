"""Reading a file with an import module, and validating its rows. Nothing here depends on a table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from accel.base.errors import InputError, UserError
from accel.datasets.combining import concatenated
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Manifest
from accel.datasets.parts import columns_over
from accel.datasets.types import storable, type_name
from accel.loads.steps.bases import ImportModule, overrides
from accel.loads.steps.findings import Errors
from accel.ops.importing import Shaping, find_file, store_rows

# A file that is read again with these changed is parsed only once.
_NOT_FOR_READING = dict.fromkeys(("file", "keys", "types", "rename", "discard", "add_columns"))


def stage(module: ImportModule) -> dict[str, Any]:
    """Make the datasets 'default' and 'errors'."""
    job, file = module.job, Path(module.options.file)
    filename = find_file(job, str(file))[1]
    # Where an outside file happened to lie, as an upload does, is no part of the table.
    filename = file.name if Path(filename).is_absolute() else filename
    reads_itself = overrides(type(module), ImportModule, "read")
    if reads_itself:
        manifest = replace(_read_by_module(module, file), filename=filename)
        errors = Errors(job)
    else:
        reader = [
            module.open_reader.__qualname__,
            {**module.options, **_NOT_FOR_READING},
            list(job.setting("encodings")),
        ]
        content = [job.file_digest(str(file)), reader]
        imported = store_rows(job, file.name, lambda: module.open_reader(file), content, Shaping())
        manifest = imported.manifest(filename)
        errors = Errors(job, manifest.lines)
        errors.add_stored(imported.asides["bad"], {"lineno": "line", "data": "value", "reason": "message"})
        for name, columns in imported.asides.items():
            job.add_dataset(Manifest(columns=columns, rows=columns[0].rows), name)
    staged = job.add_dataset(manifest)
    if overrides(type(module), ImportModule, "validate"):
        done = 0
        for batch in staged.batches():
            errors.add_problems(module.validate(batch), batch, pa.arange(done, done + len(batch)))
            done += len(batch)
            job.progress(done, manifest.rows)
    infers = not reads_itself if module.infer_types is None else module.infer_types
    return {"errors": errors.finish(), "infer_types": infers}


def _read_by_module(module: ImportModule, file: Path) -> Manifest:
    """Batches may differ in their columns and types, as the links of a chain may."""
    job, stretches = module.job, list[Dataset]()
    for schema, tables in groupby(_tables(module, module.read(file)), key=lambda table: table.schema):
        columns = columns_over(job.write_parts(tables), {field.name: type_name(field.type) for field in schema})
        stretches.append(Dataset(job, f"batch {len(stretches) + 1}"))
        stretches[-1].manifest = Manifest(columns=columns, rows=columns[0].rows, filename=file.name)
    if not stretches:
        raise InputError(f"The module read nothing from {file.name}. Check the file.")
    columns = concatenated(stretches)
    return Manifest(columns=columns, rows=columns[0].rows)


def _tables(module: ImportModule, given: Any) -> Iterator[pa.Table]:
    is_one = isinstance(given, dict) or hasattr(given, "__arrow_c_stream__")
    if not (is_one or isinstance(given, Iterable)):
        raise UserError(f"read must yield Arrow batches or tables, not return {type(given).__name__}.")
    done = 0
    for table in chain.from_iterable(map(_as_tables, [given] if is_one else given)):
        if len(set(table.column_names)) < table.num_columns:
            raise UserError(f"read gave two columns the same name: {', '.join(table.column_names)}.")
        if table.num_columns:
            yield storable(table)
        done += table.num_rows
        module.job.progress(done)


def _as_tables(batch: Any) -> Iterator[pa.Table]:
    if isinstance(batch, pa.RecordBatchReader):
        yield from map(pa.table, batch)
        return
    try:
        yield pa.table(batch)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise UserError(
            f"read must yield Arrow batches or tables, and this {type(batch).__name__} is none: {error}"
        ) from None
