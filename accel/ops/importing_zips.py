"""Importing the files in a zip archive, each as a dataset of its own."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from accel.base.errors import InputError, Setting, UserError
from accel.base.names import suggestion
from accel.convert.rejects import Rejects
from accel.datasets.fitting import OtherColumnsError
from accel.datasets.manifest import DEFAULT
from accel.datasets.parts import columns_over
from accel.dotdict import DotDict
from accel.ops.importing import (
    ASIDES,
    Imported,
    advising_importers,
    aside_before,
    counts,
    find_file,
    next_link,
    store_file,
)
from accel.readers.files import InputFile, open_zip
from accel.readers.formats import Format
from accel.runtime.running_job import RunningJob

_FILENAME = {"filename": "unicode"}


def import_zip(job: RunningJob, kind: Format, options: DotDict, previous: Any) -> DotDict:
    path, filename = find_file(job, options.filename)
    kind.check(options)
    digest, before = job.file_digest(path), previous
    files: dict[str, Imported] = {}
    with advising_importers(), open_zip(InputFile.at(path)) as members:
        names = _dataset_names(path, list(members), options)
        for member, name in names.items():
            label = f"{filename}/{member}"
            files[label] = store_file(job, kind, members[member], [digest, member], options, before)
            try:
                manifest = next_link(files[label], label, before, options.allow_missing)
            except OtherColumnsError as error:
                if before is not previous:
                    error.remedy = [*error.remedy, " For unrelated files, pass ", Setting("chaining", "off"), "."]
                raise
            dataset = job.add_dataset(manifest, name, previous=before)
            is_last = len(files) == len(names)
            if is_last and DEFAULT not in names.values() and (options.chaining != "off" or len(names) == 1):
                job.add_dataset(manifest, previous=before)
            before = before if options.chaining == "off" else dataset
    for aside in ASIDES:
        rows, earlier = _joined(job, aside, files), aside_before(previous, aside)
        if rows.count or earlier or (aside == "bad" and options.allow_bad):
            job.add_dataset(rows.manifest(filename), aside, previous=earlier)
    return counts(list(files.values()))


def _dataset_names(path: str, members: list[str], options: DotDict) -> dict[str, str]:
    """For each chosen member, in the order of the chain."""
    names = _named(path, members, options) if options.inside_filenames else _matching(path, members, options)
    if options.chaining == "by_dict" and not options.inside_filenames:
        raise UserError("chaining='by_dict' needs 'inside_filenames'.")
    owners: dict[str, str] = {}
    for member, name in names.items():
        if name in owners or name in ASIDES:
            other = f"member {owners[name]!r}" if name in owners else "the lines that are set aside"
            raise UserError(
                f"{path}: {member!r} and {other} would both be dataset {name!r}.",
                remedy="Name them with 'inside_filenames'.",
            )
        owners[name] = member
    orders = {"by_filename": sorted(names), "by_dsname": [owners[name] for name in sorted(owners)]}
    orders["by_ziporder"] = [member for member in members if member in names]
    ordered = orders.get(options.chaining, list(names))
    if options.chaining != "off" and owners.get(DEFAULT, ordered[-1]) != ordered[-1]:
        raise UserError(f"{path}: only the last of a chain can be named 'default'.", remedy="Use 'inside_filenames'.")
    return {member: names[member] for member in ordered}


def _named(path: str, members: list[str], options: DotDict) -> dict[str, str]:
    if options.include_re or options.exclude_re:
        raise UserError("Give either 'inside_filenames', or 'include_re' and 'exclude_re'.")
    for member in options.inside_filenames.keys() - set(members):
        raise InputError(f"{path} has no member {member!r}.{suggestion(member, members)}")
    return dict(options.inside_filenames)


def _matching(path: str, members: Iterable[str], options: DotDict) -> dict[str, str]:
    try:
        include, exclude = re.compile(options.include_re), re.compile(options.exclude_re or "(?!)")
    except re.error as error:
        raise UserError(f"{error.pattern!r} is not a regular expression: {error}.") from None
    names = {
        member: re.sub(r"[^A-Za-z0-9._-]", "_", member.split("/")[-1] if options.strip_dirs else member)
        for member in members
        if include.search(member) and not exclude.search(member)
    }
    if not names:
        raise InputError(f"{path} has no member to import.", remedy="Check the archive, 'include_re' and 'exclude_re'.")
    return names


def _joined(job: RunningJob, aside: str, files: Mapping[str, Imported]) -> Rejects:
    """One side dataset for all the members."""
    rows = Rejects(job.write_part, _FILENAME)
    for label, file in files.items():
        columns = file.asides[aside]
        labels = [job.write_part(pa.table({"filename": pa.repeat(label, run.rows)})) for run in columns[0].runs]
        rows.keep_stored([*columns_over(labels, _FILENAME), *columns])
    return rows
