"""What the importers share: finding the file, the memo, choosing and typing columns, and the side datasets.

A method of your own can import any `InputFile` with `store_rows` and `add_datasets`.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet  # Writing a part needs it. From here, it is loaded once for all jobs.

from accel.base.errors import InputError, UserError
from accel.base.names import match_column, suggestion
from accel.convert import Converted, Converter, Origin, Typing, earlier_choices
from accel.convert.converted import remembered
from accel.convert.rejects import names_in_bad
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT, Column, Manifest, Run, null_run, pack_columns, unpack_columns
from accel.datasets.origins import MOST_RUNS, LineRun, extend_runs
from accel.datasets.parts import Part, columns_over
from accel.dotdict import DotDict
from accel.methods.option_types import OptionString
from accel.ops.spread_chunks import map_batches
from accel.readers.batches import FileBatch, Reader
from accel.readers.files import InputFile
from accel.readers.formats import from_options as from_options  # MOVED
from accel.runtime.running_job import RunningJob

Written = TypeVar("Written")

FILE_OPTIONS: dict[str, Any] = {
    "filename": OptionString,
    "types": None,
    "defaults": {},
    "filter_bad": False,
    "timezone": str,
    "rename": {},
    "discard": {str},
    "lineno_label": "",
}
HEADING_OPTIONS: dict[str, Any] = {
    "skip_lines": int,
    "label_lines": int,
    "labels": [str],
    "strip_labels": True,
    "totals": bool,
}
TEXT_OPTIONS: dict[str, Any] = {"encoding": str, "allow_bad": False}
CSV_OPTIONS: dict[str, Any] = {
    **FILE_OPTIONS,
    **HEADING_OPTIONS,
    **TEXT_OPTIONS,
    "separator": str,
    "quotes": None,
    "escape": str,
    "newline": "",
    "comment": "",
    "label_encoding": "utf-8",
    "allow_extra_empty": False,
    "skip_empty_lines": bool,
    "compression": 6,  # Accepted for the Accelerator's scripts. Parts are always zstd.
}

ASIDES = ("skipped", "bad")
_ASIDE_TYPES = {"lineno": "int64", "data": "unicode", "reason": "unicode"}


@dataclass(frozen=True, kw_only=True)
class Shaping:
    """From the file's columns to the dataset's: `rename`, then `discard`, then `types`."""

    rename: Mapping[str, str | None] = field(default_factory=dict)
    discard: Collection[str] = ()
    lineno_label: str = ""
    types: str | Mapping[str, str] | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    filter_bad: bool = False
    timezone: str | None = None

    def __post_init__(self) -> None:
        if not self.types and (self.defaults or self.filter_bad or self.timezone):
            raise UserError(
                "'defaults', 'filter_bad' and 'timezone' work only with 'types'. For malformed rows, see 'allow_bad'."
            )


@dataclass(frozen=True)
class Imported:
    """A file's rows, stored as parts."""

    columns: Sequence[Column]
    asides: Mapping[str, Sequence[Column]]
    lines: Sequence[Sequence[int]]
    details: Mapping[str, str]

    def manifest(self, filename: str) -> Manifest:
        rows = self.columns[0].rows
        return Manifest(columns=self.columns, rows=rows, filename=filename, details=self.details, lines=self.lines)


def import_file(
    job: RunningJob, options: Mapping[str, Any], previous: Any, open_reader: Callable[[InputFile], Reader], *inputs: Any
) -> DotDict:
    """All that an importing method does. `inputs` is what `open_reader` depends on, besides the options."""
    path, filename = find_file(job, options["filename"])
    source = InputFile.at(path)
    content = [job.file_digest(path), {**options, "filename": None}, *inputs]
    imported = store_rows(
        job, source.name, lambda: open_reader(source), content, from_options(Shaping, options), previous
    )
    return add_datasets(job, imported, filename, previous)


def find_file(job: RunningJob, given: str) -> tuple[str, str]:
    """The path, and the name to record: relative where it can be, so that it stays when the project moves."""
    path = job.input_filename(given)
    if os.path.isfile(path):
        return path, path.removeprefix(os.path.join(job.input_directory, ""))
    if os.path.exists(path):
        raise InputError(f"{path} is not a plain file. Check the 'filename' option.")
    folder, name = os.path.split(path)
    while not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    hint = suggestion(name, sorted(os.listdir(folder))) or " Check the 'filename' option."
    raise InputError(f"There is no file {path}.{hint}")


def encodings_for(job: RunningJob, options: Mapping[str, Any]) -> list[str]:
    """The project's, on which the job then depends, unless the encoding is given."""
    return [] if options["encoding"] else list(job.setting("encodings"))


def store_rows(
    job: RunningJob, name: str, open_reader: Callable[[], Reader], content: Any, shaping: Shaping, previous: Any = None
) -> Imported:
    """Read the file that messages call `name`, unless a job has already read the same `content`.

    `content` is JSON-like data that determines the reader's rows: the file's digest, and the options.
    """
    reader, inputs = cache(open_reader), [content, asdict(shaping)]
    earlier = {}
    if shaping.types:
        names = job.memoise("names", inputs, lambda: [*final_names(name, [*reader().types], shaping).values()])
        earlier = earlier_choices(previous, names)
    stored = remembered(job.memoise, inputs, earlier, lambda: _Import(job, name, reader(), shaping).store(earlier))
    asides = {aside: unpack_columns(stored[aside]) for aside in ASIDES}
    return Imported(unpack_columns(stored["columns"]), asides, stored["lines"], stored["details"])


def add_datasets(job: RunningJob, imported: Imported, filename: str, previous: Any = None) -> DotDict:
    """The rows as `default`, and `skipped` and `bad`, each chained to its predecessor. Returns the counts."""
    job.add_dataset(imported.manifest(filename), previous=previous)
    for aside, columns in imported.asides.items():
        manifest = Manifest(columns=columns, rows=columns[0].rows, filename=filename)
        job.add_dataset(manifest, aside, previous=aside_before(previous, aside))
    return counts([imported])


def aside_before(previous: Any, aside: str) -> Dataset | None:
    """The side dataset of the job that made `previous`, if an importer made it."""
    if not previous or previous.name != DEFAULT:
        return None
    found = (dataset for dataset in previous.job.datasets if dataset.name == aside)
    return next((dataset for dataset in found if _ASIDE_TYPES.keys() <= dataset.manifest.by_name.keys()), None)


def counts(files: Sequence[Imported]) -> DotDict:
    rows = sum(file.columns[0].rows for file in files)
    skipped, bad = (sum(file.asides[aside][0].rows for file in files) for aside in ASIDES)
    return DotDict(num_lines=rows, num_broken_lines=bad, num_skipped_lines=skipped)


def stacked(tables: Sequence[Sequence[Column]]) -> list[Column]:
    """Lists of columns, one below the other. Where a list lacks a column, that is null."""
    types = {column.name: column.type for columns in tables for column in columns}
    runs: dict[str, list[Run]] = {name: [] for name in types}
    for columns in filter(None, tables):
        own = {column.name: column.runs for column in columns}
        for name in types:
            runs[name] += own.get(name) or [null_run(run.rows) for run in columns[0].runs]
    return [Column(name, types[name], runs[name], any(run.nulls for run in runs[name])) for name in types]


class _Import:
    """One reading of one file."""

    def __init__(self, job: RunningJob, name: str, reader: Reader, shaping: Shaping) -> None:
        self._job, self._name, self._reader, self._shaping = job, name, reader, shaping
        found = reader.types
        self._names = final_names(name, list(found), shaping)
        self._types = {new: found[old] for old, new in self._names.items()}
        if shaping.lineno_label:
            self._types[shaping.lineno_label] = "int64"
        self._lines: list[LineRun] = []
        self._asides: dict[str, list[Column]] = {}

    def store(self, earlier: Mapping[str, str]) -> dict[str, Any]:
        if self._shaping.types:
            converted = self._typed(earlier)
            columns, details, stands_alone = converted.columns, converted.details, converted.stands_alone
        else:
            parts = self._read(lambda table: self._job.write_part(table) if table.num_rows else {})
            columns, details, stands_alone = columns_over(filter(None, parts), self._types), {}, True
        return {
            **{name: pack_columns(own) for name, own in {"columns": columns, **self._asides}.items()},
            "rows": columns[0].rows,
            "lines": self._lines,
            "details": {**self._reader.details, **details},
            "stands_alone": stands_alone,
        }

    def _table(self, batch: FileBatch) -> pa.Table:
        columns = [batch.table[name] for name in self._names] + [batch.lines] * bool(self._shaping.lineno_label)
        return pa.table(columns, names=list(self._types))

    def _read(self, write: Callable[[pa.Table], Written]) -> list[Written]:
        """What `write` gives for each batch. The lines and the side datasets are noted on the way."""

        def consume(batch: FileBatch) -> tuple[Written, list[Part], int, list[LineRun]]:
            asides = [self._job.write_part(rows) if rows.num_rows else {} for rows in (batch.skipped, batch.bad)]
            return write(self._table(batch)), asides, batch.table.num_rows, _line_runs(batch.lines)

        results, asides, done = [], [], 0
        for result, parts, rows, runs in map_batches(self._job, self._reader, consume):
            results.append(result)
            asides.append(parts)
            extend_runs(self._lines, (run._replace(row=run.row + done) for run in runs))
            done += rows
        for place, aside in enumerate(ASIDES):
            self._asides[aside] = columns_over((parts[place] for parts in asides if parts[place]), _ASIDE_TYPES)
        return results

    def _typed(self, earlier: Mapping[str, str]) -> Converted:
        shaping, types = self._shaping, self._shaping.types
        types = {"*": types} if isinstance(types, str) else types
        if isinstance(types, Mapping):
            # To the converter, json is only text.
            types = {**{name: kind for name, kind in self._types.items() if kind == "json"}, **types}
        typing = Typing(
            types=types or {}, defaults=shaping.defaults, filter_bad=shaping.filter_bad, timezone=shaping.timezone
        )
        converter = Converter(
            typing, [*self._types], write_part=self._job.write_part, earlier=earlier, owner=self._name
        )
        drafts = self._read(converter.draft)
        # The path is for errors only. Stored in a part, it would tie the digests to the project's place.
        origin = Origin(self._name, self._lines, is_file=False)
        converted = converter.finish(drafts, again=self._tables_at, origin=origin)
        self._lines = [LineRun(*run) for run in converted.lines]
        # The file's name is the dataset's own, and would differ between jobs that share this result.
        causes, cells = converted.bad[: -len(self._types)], converted.bad[-len(self._types) :]
        names = names_in_bad([*self._types], [*_ASIDE_TYPES])
        rejected = [column for column in causes if column.name != "filename"]
        rejected += [replace(column, name=name) for column, name in zip(cells, names, strict=False)]
        self._asides["bad"] = stacked([self._asides["bad"], rejected])
        return converted

    def _tables_at(self, indexes: Sequence[int]) -> Iterator[pa.Table]:
        wanted = set(indexes)
        tables = islice(self._reader.map(self._table), max(wanted) + 1)
        return (table for index, table in enumerate(tables) if index in wanted)


def final_names(source: str, names: Sequence[str], shaping: Shaping) -> dict[str, str]:
    """For each column that is kept, its name in the dataset."""
    rename = {match_column(old, names, source): new for old, new in shaping.rename.items()}
    renamed = {old: new for old in names if (new := rename.get(old, old)) is not None}
    discard = {match_column(name, renamed.values(), source) for name in shaping.discard}
    kept = {old: new for old, new in renamed.items() if new not in discard}
    final = [*kept.values(), *filter(None, [shaping.lineno_label])]
    if not final:
        raise UserError(f"No column of {source} would be left. Check 'discard' and 'rename'.")
    if len(set(final)) < len(final):
        repeated = next(name for name in final if final.count(name) > 1)
        raise UserError(f"Two columns of {source} would be named {repeated!r}. Check 'rename' and 'lineno_label'.")
    return kept


def _line_runs(lines: pa.Array | None) -> list[LineRun]:
    if not lines:
        return []
    if len(lines) == 1:
        return [LineRun(0, lines[0].as_py())]
    steps = pc.run_end_encode(pc.subtract(lines[1:], lines[:-1]))
    starts = [0, *steps.run_ends[: MOST_RUNS + 1].to_pylist()][:-1]
    return list(map(LineRun, starts, lines.take(starts).to_pylist(), steps.values[: len(starts)].to_pylist()))
