"""Checking staged rows against a table's columns and types."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from accel.base.errors import InputError, UserError
from accel.base.names import find_column, match_column, suggestion
from accel.base.parallel import ordered_map
from accel.convert import Converted, Converter, Origin, Typing
from accel.convert.chaining import choices_in
from accel.convert.objections import AmbiguousError
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Manifest
from accel.datasets.reading import blocks
from accel.loads.steps.findings import Errors
from accel.ops.counting import RowCounter
from accel.ops.importing import Shaping, final_names
from accel.runtime.running_job import RunningJob
from accel.sql.connection import Connection
from accel.sql.views import Source, add_view

_FROM_BAD = {"row": "row", "lineno": "line", "column": "column", "value": "value", "reason": "message"}


class Check:
    """`table` has each of the table's columns with its type, or with '' where no value has settled one."""

    def __init__(self, job: RunningJob, staged: Dataset, table: Mapping[str, str]) -> None:
        self._job, self._table, self._manifest = job, table, staged.manifest
        job.store.observer.looked(staged.job_id, "details")
        self._file = staged.filename or "The file"
        self.errors = Errors(job, staged.manifest.lines)

    def named(self, shaping: Shaping, *, add_columns: bool) -> list[Column]:
        """The staged columns under the table's names."""
        columns: dict[str, Column] = {}
        names = final_names(self._file, list(self._manifest.by_name), shaping)
        free = [name for name in self._table if name not in names.values()]
        for column in (replace(self._manifest.by_name[old], name=new) for old, new in names.items()):
            name = column.name if column.name in self._table else find_column(column.name, free) or column.name
            if name in columns:
                self.errors.add_about_column(column.name, f"The file has the column {name!r} twice.")
            elif name in self._table or add_columns or not self._table:
                columns[name] = replace(column, name=name)
            elif not self._is_filler(column):
                hint = f"{suggestion(name, self._table)} Use the option rename, discard or add_columns."
                self.errors.add_about_column(name, f"The table has no such column.{hint}")
        return list(columns.values())

    def _is_filler(self, column: Column) -> bool:
        """An empty column without a name, which a separator at the end of each line makes."""
        if not (column.name.startswith("column_") and column.name[7:].isdecimal()):
            return False
        found = blocks(self._job.store, [column], 0, column.rows)
        return all({*block.read().column(0).unique().to_pylist()} <= {"", None} for block in found)

    def specs(self, columns: Sequence[Column], asked: Mapping[str, str], *, infer: bool) -> dict[str, str]:
        """The type, and perhaps the pattern, for each column that has to be converted."""
        names = [column.name for column in columns]
        specs = {name: self._table.get(name) or ("auto" if infer else "") for name in names}
        for typed, spec in asked.items():
            name = match_column(typed, names, self._file)
            if (kind := self._table.get(name)) and Typing().target(spec).kind != kind:
                raise UserError(f"Column {name!r} is {kind} in the table, so its type cannot be {spec!r}. Keep {kind}.")
            specs[name] = spec
        return {it.name: specs[it.name] for it in columns if specs[it.name] not in ("", it.type)}

    def typed(self, columns: Sequence[Column], specs: Mapping[str, str], earlier: Mapping[str, str]) -> Manifest | None:
        """None if cells do not fit. Each of them is then an error."""
        if not specs:
            return replace(self._manifest, columns=columns, details={})
        try:
            converted = self._converted([column for column in columns if column.name in specs], specs, earlier)
        except AmbiguousError as error:
            cause = str(error).partition(" Say which")[0]
            self.errors.add_about_column(None, f"{cause} Say which, with types.COLUMN=TYPE:PATTERN.")
            return None
        except InputError as error:
            self.errors.add_about_column(None, str(error))
            return None
        new = {column.name: column for column in converted.columns}
        manifest = replace(self._manifest, columns=[new.get(it.name, it) for it in columns], details=converted.details)
        if not converted.bad_rows:
            return manifest
        # The converter names only the first bad cell of each row, so each column gets a turn of its own.
        settled = {**earlier, **choices_in(manifest, converted.changed)}
        for column in columns:
            if column.name in converted.changed:
                self.errors.add_stored(self._converted([column], specs, settled).bad, _FROM_BAD)
        if self.errors.is_empty:
            self.errors.add_stored(converted.bad, _FROM_BAD)
        return None

    def _converted(self, columns: Sequence[Column], specs: Mapping[str, str], earlier: Mapping[str, str]) -> Converted:
        types = {column.name: column.type for column in columns}
        typing = Typing(types={name: specs[name] for name in types}, filter_bad=True)
        earlier = {name: spec for name, spec in earlier.items() if name in types}
        converter = Converter(typing, list(types), write_part=self._job.write_part, earlier=earlier, source_types=types)
        found = blocks(self._job.store, columns, 0, self._manifest.rows)
        counter, drafts = RowCounter(self._job, self._manifest.rows), []
        for draft in ordered_map(lambda block: converter.draft(block.read(keep_dictionaries=True)), found):
            drafts.append(draft)
            counter.count(draft.rows)
        return converter.finish(
            drafts,
            again=lambda indexes: (found[index].read(keep_dictionaries=True) for index in indexes),
            origin=Origin(self._file, self._manifest.lines),
        )

    def check_keys(self, manifest: Manifest, keys: Sequence[str]) -> None:
        """Each row whose key is empty, or the same as another row's, is an error."""
        names = [match_column(key, manifest.by_name, self._file) for key in keys]
        fields = [f"k{place}" for place in range(len(names))]
        empty = " OR ".join(f"coalesce({field}::VARCHAR, '') = ''" for field in fields)
        query = f"""
            SELECT n, concat_ws(', ', {", ".join(f"{field}::VARCHAR" for field in fields)}), CASE
                WHEN {empty} THEN 'the key is empty' ELSE 'the key is that of row ' || (first + 1) || ' too' END
            FROM (SELECT *, min(n) OVER (PARTITION BY {", ".join(fields)}) AS first FROM staged)
            WHERE {empty} OR n > first ORDER BY n
        """
        source = Source(self._job.store, manifest.columns, manifest.rows).select(names)
        with Connection(spill=self._job.scratch_folder()) as connection:
            add_view(connection, "staged", source, fields, row_number="n")
            for rows, values, messages in (batch.columns for batch in connection.batches(query)):
                self.errors.add_at(
                    rows, {"column": [", ".join(names)] * len(rows), "value": values, "message": messages}
                )
