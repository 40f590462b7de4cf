"""What normalize and dataset_type share: typing a chain's new links, one by one, into one dataset."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from typing import Any

from accel.base.errors import DatasetUsageError
from accel.base.names import find_column, folded, match_column, unified
from accel.convert.converter import Converted, convert_rows, remembered
from accel.convert.objections import AmbiguousError
from accel.convert.targets import OTHERS, Typing
from accel.convert.verdicts import choices_in, earlier_choices, handed_on
from accel.datasets.combining import names_in
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import pack_columns
from accel.datasets.rows import Progress, StoredRows
from accel.ops.rewriting import add_partitioned, manifest_of
from accel.runtime.running_job import RunningJob

# From a link's column names to its columns in the result, each with the name of the column that it comes from.
Naming = Callable[[Sequence[str]], dict[str, str]]


def check_names(typed: Iterable[str], source: Dataset, renamed_to: Collection[str] = ()) -> None:
    """A column that is asked for may be missing from some links, but not from all."""

    def lacking(names: Iterable[str], known: Collection[str]) -> list[str]:
        found = set(map(folded, known))
        return [name for name in names if name != OTHERS and folded(name) not in found]

    unseen = lacking(typed, renamed_to)
    for link in source.backwards():
        if not (unseen := lacking(unseen, link.manifest.by_name)):
            return
    match_column(unseen[0], [*names_in(source.chain()), *renamed_to], source.full_id)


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


def add_typed(
    job: RunningJob,
    source: Dataset,
    links: Sequence[Dataset],
    previous: Any,
    *,
    typing: Typing,
    naming: Naming,
    hashlabel: str | None = None,
    chain_slices: bool = False,
    **fields: Any,
) -> None:
    """Finish the job's dataset, and `bad` under filter_bad. `hashlabel` is by default the links', and '' gives none."""
    given = list(map(StoredRows.of_link, links)) or [StoredRows.of_link(source.last_link).emptied()]
    olds = [naming(list(link.types)) for link in given]
    named = list(map(_renamed_link, given, olds, unified(olds)))
    if hashlabel is None and len(labels := {link.hashlabel for link in named}) == 1:
        hashlabel = labels.pop()
    if typing.filter_bad:
        # `bad` has their line numbers.
        for link in links:
            job.store.observer.looked(link.job_id, "details")
    # Parts whose rows move on to other slices are not kept, and so cannot be remembered.
    earlier = earlier_choices(previous, dict.fromkeys(name for link in named for name in link.types))
    results = _convert_links(job, named, earlier, typing, remember=not hashlabel)
    rows = StoredRows.joined(list(map(_typed_link, named, results)))
    fields["details"] = {key: value for result in results for key, value in result.details.items()}
    if previous:
        fields["details"] |= handed_on(rows.columns, earlier)
    if hashlabel:
        add_partitioned(job, rows, hashlabel, previous, chain_slices=chain_slices, **fields)
    else:
        job.add_dataset(manifest_of(rows, [rows.columns], lines=rows.origin.lines, **fields), previous=previous)
    if typing.filter_bad:
        shares = [StoredRows.over(job.store, it.bad, link.origin) for link, it in zip(named, results, strict=True)]
        before = next((it for it in previous.job.datasets if it.name == "bad"), None) if previous else None
        job.add_dataset(StoredRows.joined(shares).manifest(filename=None, lines=()), "bad", previous=before)


def _convert_links(
    job: RunningJob, links: Sequence[StoredRows], earlier: Mapping[str, str], typing: Typing, *, remember: bool
) -> list[Converted]:
    """Each link is held to the choices of those before it."""
    starts = list(accumulate((link.count for link in links), initial=0))

    def progress(start: int, done: int, _total: int, _unit: str) -> None:
        job.progress(start + done, starts[-1])

    results: dict[int, Converted] = {}
    # A link that is ambiguous by itself gets a second turn, when the later ones have spoken.
    turns = list(range(len(links)))
    for turn, index in enumerate(turns):
        link = links[index]
        try:
            result = _converted(job, link, typing, earlier, partial(progress, starts[index]), remember=remember)
        except AmbiguousError:
            if len(links) - 1 <= turn:
                raise
            turns.append(index)
            continue
        results[index] = result
        earlier = {**earlier, **choices_in(_typed_link(link, result).columns, result.details, link.types)}
    return [results[index] for index in range(len(links))]


def _converted(
    job: RunningJob, link: StoredRows, typing: Typing, earlier: Mapping[str, str], progress: Progress, *, remember: bool
) -> Converted:
    names = list(link.types)
    types = typing.types if isinstance(typing.types, str) else for_columns(typing.types, names)
    typing = replace(typing, types=types, defaults=for_columns(typing.defaults, names))
    if not typing.filter_bad:
        # No row moves, so the other columns are neither read nor written.
        wanted = typing.targets(names, link.origin.owner).keys() | typing.defaults.keys()
        link = StoredRows.over(link.store, [it for it in link.columns if it.name in wanted], link.origin)
    earlier = {name: earlier[name] for name in link.types if name in earlier}
    convert = partial(convert_rows, link, typing, job.write_part, earlier=earlier, progress=progress, lend=True)
    if not (remember and link.columns):
        return convert()
    content: list[Any] = [pack_columns(link.columns), asdict(typing)]
    if typing.filter_bad:
        content.append([link.origin.filename, [list(run) for run in link.origin.lines]])
    return Converted.unpacked(remembered(job.memoise, content, earlier, lambda: convert().packed()))


def _renamed_link(link: StoredRows, olds: Mapping[str, str], spelled: Sequence[str]) -> StoredRows:
    olds = dict(zip(spelled, olds.values(), strict=True))
    if not olds:
        raise DatasetUsageError(f"No column of {link.origin.owner} would be left.", remedy="Keep at least one.")
    columns = [replace(it, name=new) for new, it in zip(olds, link.select(olds.values()).columns, strict=True)]
    hashlabel = next((new for new, old in reversed(olds.items()) if old == link.hashlabel), None)
    return replace(link, columns=columns, hashlabel=hashlabel)


def _typed_link(link: StoredRows, converted: Converted) -> StoredRows:
    new = {it.name: it for it in converted.columns if converted.bad_rows or it.name in converted.changed}
    link = replace(link, columns=[new.get(it.name, it) for it in link.columns])
    if converted.bad_rows:
        link = replace(link, count=converted.rows, origin=replace(link.origin, lines=converted.lines))
    return replace(link, hashlabel=None, slice_rows=None) if link.hashlabel in new else link
