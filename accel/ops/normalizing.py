"""What normalize and dataset_type share: typing a chain's new links, one by one, into one dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column, match_column
from accel.convert.converter import Converted, convert_rows, remembered
from accel.convert.objections import AmbiguousError
from accel.convert.targets import OTHERS, Typing
from accel.convert.verdicts import choices_in, earlier_choices
from accel.datasets.combining import concatenated
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import Column, Manifest, pack_columns
from accel.datasets.pieces import rows_in
from accel.datasets.rows import StoredRows
from accel.ops.counting import RowCounter
from accel.ops.rewriting import NewRows, add_partitioned
from accel.runtime.running_job import RunningJob

# From a link's column names to its columns in the result, each with the name of the column that it comes from.
Naming = Callable[[Sequence[str]], dict[str, str]]


@dataclass(frozen=True)
class TypedRows:
    """`bad` is None without filter_bad."""

    rows: NewRows
    details: Mapping[str, str]
    bad: Manifest | None

    def add_to(
        self, job: RunningJob, previous: Any, hashlabel: str | None, *, chain_slices: bool = False, **fields: Any
    ) -> None:
        rows, fields = self.rows, {"details": self.details, **fields}
        if hashlabel is None:
            lines = rows.links[0].manifest.lines if len(rows.links) == 1 else ()
            job.add_dataset(rows.manifest([rows.columns], lines=lines, **fields), previous=previous)
        else:
            add_partitioned(job, rows, hashlabel, previous, chain_slices=chain_slices, **fields)
        if self.bad is not None:
            before = next((it for it in previous.job.datasets if it.name == "bad"), None) if previous else None
            job.add_dataset(self.bad, "bad", previous=before)


def names_in(links: Sequence[Dataset]) -> list[str]:
    return list(dict.fromkeys(name for link in links for name in link.manifest.by_name))


def check_names(typed: Sequence[str], known: Sequence[str], owner: Dataset) -> None:
    """A column that is asked for may be missing from some links, but not from all."""
    for name in typed:
        if name != OTHERS and name not in known and not any(find_column(name, [other]) for other in known):
            match_column(name, known, owner.full_id)


def for_columns(asked: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """What is asked of the columns that a link has, by their exact names."""
    found = ((name if name == OTHERS else find_column(name, names), value) for name, value in asked.items())
    return {name: value for name, value in found if name is not None}


def renamed(names: Sequence[str], rename: Mapping[str, str | None]) -> dict[str, str]:
    """The old name of each new one. A column that is renamed to None is left out."""
    changes, olds = for_columns(rename, names), dict[str, str]()
    for old in names:
        new = changes.get(old, old)
        if new in olds:
            raise DatasetUsageError(f"Columns {olds[new]!r} and {old!r} would both be {new!r}. Rename one of them.")
        if new is not None:
            olds[new] = old
    return olds


def type_links(
    job: RunningJob,
    source: Dataset,
    links: Sequence[Dataset],
    previous: Any,
    *,
    typing: Typing,
    naming: Naming,
    is_moved: bool,
) -> TypedRows:
    """If the rows are then `is_moved` to other slices, the converted parts are not kept, and so not remembered."""
    if not links:
        columns = [replace(column, runs=[]) for column in source.manifest.columns]
        links = [_with_manifest(source, Manifest(columns=columns, rows=0, hashlabel=source.manifest.hashlabel))]
    counter = RowCounter(job, sum(link.manifest.rows for link in links))
    named = [_renamed_link(link, naming) for link in links]
    earlier = earlier_choices(previous, names_in(named))
    done: dict[int, tuple[Dataset, Converted]] = {}
    # A link that is ambiguous by itself gets a second turn, when the later ones have spoken.
    turns = [*enumerate(named)]
    for turn, (index, link) in enumerate(turns):
        try:
            converted = _LinkTyper(job, link, typing, counter).converted(earlier, remember=not is_moved)
        except AmbiguousError:
            if len(named) - 1 <= turn:
                raise
            turns.append((index, link))
            continue
        done[index] = _typed_link(link, converted), converted
        earlier |= choices_in(done[index][0].manifest, names_in(named))
    typed, results = zip(*(done[index] for index in range(len(named))), strict=True)
    bad = None
    if typing.filter_bad:
        rejected = [Manifest(columns=result.bad, rows=result.bad_rows) for result in results]
        columns = concatenated([_with_manifest(link, it) for link, it in zip(links, rejected, strict=True)])
        bad = Manifest(columns=columns, rows=rows_in(columns))
    details = {key: value for result in results for key, value in result.details.items()}
    return TypedRows(NewRows(source, typed, concatenated(typed)), details, bad)


class _LinkTyper:
    def __init__(self, job: RunningJob, link: Dataset, typing: Typing, counter: RowCounter) -> None:
        self._job, self._link, self._counter = job, link, counter
        self._columns = link.manifest.columns
        names = list(link.manifest.by_name)
        types = typing.types if isinstance(typing.types, str) else for_columns(typing.types, names)
        self._typing = replace(typing, types=types, defaults=for_columns(typing.defaults, names))

    def converted(self, earlier: Mapping[str, str], *, remember: bool) -> Converted:
        link, typing = self._link, self._typing
        if not typing.filter_bad:
            # No row moves, so the other columns are neither read nor written.
            wanted = typing.targets(list(link.manifest.by_name), link.full_id).keys() | typing.defaults.keys()
            self._columns = [column for column in self._columns if column.name in wanted]
        earlier = {column.name: earlier[column.name] for column in self._columns if column.name in earlier}
        content: list[Any] = [pack_columns(self._columns), asdict(typing)]
        if typing.filter_bad:
            link.store.observer.looked(link.job_id, "details")
            content.append([link.filename, [list(run) for run in link.manifest.lines]])
        if not (remember and self._columns):
            return self._convert(earlier)
        packed = remembered(self._job.memoise, content, earlier, lambda: self._convert(earlier).packed())
        return Converted.unpacked(packed)

    def _convert(self, earlier: Mapping[str, str]) -> Converted:
        rows = replace(StoredRows.of_link(self._link), columns=self._columns, count=rows_in(self._columns))
        converted = convert_rows(rows, self._typing, self._job.write_part, earlier=earlier, lend=True)
        self._counter.count(rows.count)
        return converted


def _with_manifest(link: Dataset, manifest: Manifest) -> Dataset:
    """A stand-in for the link, which messages still call by its id."""
    stand_in = Dataset(link)
    stand_in.manifest = manifest
    return stand_in


def _renamed_link(link: Dataset, naming: Naming) -> Dataset:
    manifest = link.manifest
    olds = naming(list(manifest.by_name))
    if not olds:
        raise DatasetUsageError(f"No column of {link.full_id} would be left. Keep at least one.")
    columns = [replace(manifest.by_name[old], name=new) for new, old in olds.items()]
    hashlabel = next((new for new, old in reversed(olds.items()) if old == manifest.hashlabel), None)
    return _with_manifest(link, replace(manifest, columns=columns, hashlabel=hashlabel))


def _typed_link(link: Dataset, converted: Converted) -> Dataset:
    manifest = link.manifest
    new: dict[str, Column] = {
        column.name: column for column in converted.columns if converted.bad_rows or column.name in converted.changed
    }
    manifest = replace(manifest, columns=[new.get(it.name, it) for it in manifest.columns], details=converted.details)
    if converted.bad_rows:
        manifest = replace(manifest, rows=converted.rows, lines=converted.lines)
    if manifest.hashlabel in new:
        manifest = replace(manifest, hashlabel=None, slice_rows=None)
    return _with_manifest(link, manifest)


def hashlabel_of(links: Sequence[Dataset], naming: Naming) -> str | None:
    """The new name of the column that all the links are partitioned on."""
    labels = {_renamed_link(link, naming).manifest.hashlabel for link in links}
    return labels.pop() if len(labels) == 1 else None
