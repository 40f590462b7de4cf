"""From a file to datasets: finding it, the memo, choosing and typing columns, and the side datasets.

`import_file` is all that an importing method does. `store_file` is the part that is done once for each content, and
`store_reader` does the same for any reader's rows.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet  # Writing a part needs it. From here, it is loaded once for all jobs.

from accel.base.errors import InputError, Setting, UserError
from accel.base.names import match_column, matched, suggestion
from accel.convert.converter import Converted, convert_rows, remembered
from accel.convert.rejects import Rejects, names_in_bad
from accel.convert.targets import Typing
from accel.convert.verdicts import earlier_choices, handed_on
from accel.datasets.dataset import Dataset
from accel.datasets.fitting import fitted
from accel.datasets.manifest import DEFAULT, Column, Manifest, pack_columns, unpack_columns
from accel.datasets.origins import MOST_RUNS, LineRun, Origin, extend_runs
from accel.datasets.parts import Part, columns_over
from accel.datasets.rows import Batch, Progress, Result, StoredRows, no_progress
from accel.dotdict import DotDict
from accel.methods.option_types import OptionString
from accel.ops.spread_chunks import map_batches
from accel.readers.batches import FileBatch, Reader
from accel.readers.files import InputFile
from accel.readers.formats import FORMATS, Format, Options, from_options
from accel.runtime.running_job import RunningJob

SHAPING_OPTIONS: Options = {
    "types": None,
    "defaults": {},
    "filter_bad": False,
    "timezone": str,
    "rename": {},
    "discard": {str},
    "allow_missing": None,
}
# Accepted for the Accelerator's scripts. Parts are always zstd.
IGNORED_CSV_OPTIONS = {"compression": 6}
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
                "'defaults', 'filter_bad' and 'timezone' work only with 'types'.",
                remedy="For malformed rows, see 'allow_bad'.",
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


def importer_options(kind: Format) -> dict[str, Any]:
    """As a method declares them."""
    own = {
        name: it.kind if it.default is None and not isinstance(it.kind, tuple) else it.default
        for name, it in kind.options.items()
    }
    return {"filename": OptionString, **SHAPING_OPTIONS, **({"lineno_label": ""} if kind.has_lines else {}), **own}


def import_file(job: RunningJob, kind: Format, options: Options, previous: Any) -> DotDict:
    path, filename = find_file(job, options["filename"])
    with advising_importers():
        imported = store_file(job, kind, InputFile.at(path), job.file_digest(path), options, previous)
    return add_datasets(job, imported, filename, previous, options["allow_missing"])


@contextmanager
def advising_importers() -> Iterator[None]:
    """Importers have no 'format' option: another format takes another method."""
    try:
        yield
    except InputError as error:
        error.remedy = [
            FORMATS[part.value].importer or part if isinstance(part, Setting) and part.name == "format" else part
            for part in error.remedy
        ]
        raise


def find_file(job: RunningJob, given: str) -> tuple[str, str]:
    """The path, and the name to record: relative where it can be, so that it stays when the project moves."""
    path = job.input_filename(given)
    if os.path.isfile(path):
        return path, path.removeprefix(os.path.join(job.input_directory, ""))
    if os.path.exists(path):
        raise InputError(f"{path} is not a plain file.", remedy="Check the 'filename' option.")
    folder, name = os.path.split(path)
    while not os.path.isdir(folder):
        folder, name = os.path.split(folder)
    hint = suggestion(name, sorted(os.listdir(folder)))
    raise InputError(f"There is no file {path}.{hint}", remedy="" if hint else "Check the 'filename' option.")


def encodings_for(job: RunningJob, options: Options) -> list[str]:
    """The project's, on which the job then depends. None are needed if 'encoding' is given, or is no option."""
    return list(job.setting("encodings")) if "encoding" in options and not options["encoding"] else []


def store_file(
    job: RunningJob,
    kind: Format,
    file: InputFile,
    digest: Any,
    options: Options,
    previous: Any = None,
    encodings: Sequence[str] | None = None,
) -> Imported:
    """The file is opened only if no job has read the bytes that `digest` stands for with these options."""
    own = kind.own(options)
    encodings = encodings or encodings_for(job, own)
    content = [digest, kind.name, own, encodings]
    return store_reader(job, lambda: kind.open(file, own, encodings), content, from_options(Shaping, options), previous)


def store_reader(
    job: RunningJob, open_reader: Callable[[], Reader], content: Any, shaping: Shaping, previous: Any = None
) -> Imported:
    """`content` is JSON-like data that determines the reader's rows, such as a file's digest and the options."""
    rows, inputs = cache(lambda: _Shaped(open_reader(), shaping)), [content, asdict(shaping)]
    earlier = {}
    if shaping.types:
        earlier = earlier_choices(previous, job.memoise("names", inputs, lambda: [*rows().names.values()]))
    stored = remembered(job.memoise, inputs, earlier, lambda: _Import(job, rows()).store(earlier))
    asides = {aside: unpack_columns(stored[aside]) for aside in ASIDES}
    columns = unpack_columns(stored["columns"])
    details = stored["details"] | (handed_on(columns, earlier) if previous and shaping.types else {})
    return Imported(columns, asides, stored["lines"], details)


def next_link(imported: Imported, filename: str, previous: Any, allow_missing: Any) -> Manifest:
    """The manifest for continuing the chain `previous`, if the file fits that."""
    allowed = [allow_missing] if isinstance(allow_missing, str) else allow_missing or []
    if not (allowed is True or (isinstance(allowed, list | set) and all(isinstance(it, str) for it in allowed))):
        raise UserError(f"'allow_missing' must be True or a list of column names, not {allow_missing!r}.")
    if previous:
        file = StoredRows.over(previous.store, imported.columns, Origin(filename))
        imported = replace(imported, columns=fitted(file, map(StoredRows.of_link, previous.backwards()), allowed))
    return imported.manifest(filename)


def add_datasets(job: RunningJob, imported: Imported, filename: str, previous: Any, allow_missing: Any) -> DotDict:
    """The rows as `default`, and `skipped` and `bad`, each chained to its predecessor. Returns the counts."""
    job.add_dataset(next_link(imported, filename, previous, allow_missing), previous=previous)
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


def final_names(source: str, names: Sequence[str], shaping: Shaping) -> dict[str, str]:
    """For each column that is kept, its name in the dataset. `rename` may name columns that are not there."""
    rename = {found: shaping.rename[old] for old, found in matched(shaping.rename, names).items()}
    renamed = {old: new for old in names if (new := rename.get(old, old)) is not None}
    discard = {match_column(name, renamed.values(), source) for name in shaping.discard}
    kept = {old: new for old, new in renamed.items() if new not in discard}
    final = [*kept.values(), *filter(None, [shaping.lineno_label])]
    if not final:
        raise UserError(f"No column of {source} would be left.", remedy="Check 'discard' and 'rename'.")
    if len(set(final)) < len(final):
        repeated = next(name for name in final if final.count(name) > 1)
        raise UserError(
            f"Two columns of {source} would be named {repeated!r}.", remedy="Check 'rename' and 'lineno_label'."
        )
    return kept


class _Shaped:
    """A reader's rows, with the dataset's columns."""

    def __init__(self, reader: Reader, shaping: Shaping) -> None:
        self.reader, self.shaping, self.origin = reader, shaping, reader.origin
        found = reader.types
        self.names = final_names(self.origin.name, list(found), shaping)
        self.types = {new: found[old] for old, new in self.names.items()}
        if shaping.lineno_label:
            self.types[shaping.lineno_label] = "int64"

    def shaped(self, batch: FileBatch) -> FileBatch:
        if self.shaping.lineno_label and batch.lines is None:
            raise UserError(f"{self.origin.name} has no lines.", remedy="Leave out 'lineno_label'.")
        columns = [batch.table[name] for name in self.names] + [batch.lines] * bool(self.shaping.lineno_label)
        return replace(batch, table=pa.table(columns, names=list(self.types)))

    def map(self, consume: Callable[[Batch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        return self.reader.map(lambda batch: consume(self.shaped(batch)), progress)


class _Import:
    """The same rows, read once to be stored. Their lines and the side datasets are noted on the way."""

    def __init__(self, job: RunningJob, rows: _Shaped) -> None:
        self._job, self._rows = job, rows
        self._lines: list[LineRun] = []
        self._skipped, self._bad = (Rejects(job.write_part, _ASIDE_TYPES) for _ in ASIDES)
        self.types, self.origin = rows.types, replace(rows.origin, lines=self._lines)

    def map(self, consume: Callable[[Batch], Result], progress: Progress = no_progress) -> Iterator[Result]:
        def work(batch: FileBatch) -> tuple[Result, Part, Part, int, list[LineRun]]:
            asides = self._skipped.write(batch.skipped), self._bad.write(batch.bad)
            return consume(self._rows.shaped(batch)), *asides, batch.table.num_rows, _line_runs(batch.lines)

        done = 0
        for result, skipped, bad, rows, runs in map_batches(self._job, self._rows.reader, work):
            self._skipped.keep(skipped)
            self._bad.keep(bad)
            extend_runs(self._lines, (run._replace(row=run.row + done) for run in runs))
            done += rows
            yield result

    def store(self, earlier: Mapping[str, str]) -> dict[str, Any]:
        if self._rows.shaping.types:
            typed = self._typed(earlier)
            columns, lines, details, stands_alone = typed.columns, typed.lines, typed.details, typed.stands_alone
        else:
            parts = list(self.map(lambda batch: self._job.write_part(batch.table) if batch.table.num_rows else {}))
            columns, lines, details, stands_alone = columns_over(filter(None, parts), self.types), self._lines, {}, True
        return {
            "columns": pack_columns(columns),
            "skipped": pack_columns(self._skipped.columns()),
            "bad": pack_columns(self._bad.columns()),
            "rows": columns[0].rows,
            "lines": lines,
            "details": {**self._rows.reader.details, **details},
            "stands_alone": stands_alone,
        }

    def _typed(self, earlier: Mapping[str, str]) -> Converted:
        shaping, types = self._rows.shaping, self._rows.shaping.types
        types = {"*": types} if isinstance(types, str) else types
        if isinstance(types, Mapping):
            # To the converter, json is only text.
            types = {**{name: kind for name, kind in self.types.items() if kind == "json"}, **types}
        typing = Typing(
            types=types or {}, defaults=shaping.defaults, filter_bad=shaping.filter_bad, timezone=shaping.timezone
        )
        converted = convert_rows(self, typing, self._job.write_part, earlier=earlier, again=self._rows)
        # The file's name is the dataset's own, and would differ between jobs that share this result.
        causes, cells = converted.bad[: -len(self.types)], converted.bad[-len(self.types) :]
        names = names_in_bad([*self.types], [*_ASIDE_TYPES])
        rejected = [column for column in causes if column.name != "filename"]
        rejected += [replace(column, name=name) for column, name in zip(cells, names, strict=False)]
        self._bad.keep_stored(rejected)
        return converted


def _line_runs(lines: pa.Array | None) -> list[LineRun]:
    if not lines:
        return []
    if len(lines) == 1:
        return [LineRun(0, lines[0].as_py())]
    steps = pc.run_end_encode(pc.subtract(lines[1:], lines[:-1]))
    starts = [0, *steps.run_ends[: MOST_RUNS + 1].to_pylist()][:-1]
    return list(map(LineRun, starts, lines.take(starts).to_pylist(), steps.values[: len(starts)].to_pylist()))
