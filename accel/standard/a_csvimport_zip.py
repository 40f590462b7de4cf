"""Import the CSV files in a zip archive, each as a dataset named after it. Takes every csvimport option."""

import re
from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from accel.base.errors import InputError, UserError
from accel.base.names import suggestion
from accel.datasets.manifest import DEFAULT, Manifest
from accel.datasets.parts import columns_over
from accel.dotdict import DotDict
from accel.methods.option_types import OptionEnum
from accel.ops.importing import (
    ASIDES,
    CSV_OPTIONS,
    Imported,
    Shaping,
    aside_before,
    counts,
    encodings_for,
    find_file,
    from_options,
    stacked,
    store_rows,
)
from accel.readers.csv.dialect import CsvOptions
from accel.readers.csv.reader import open_csv
from accel.readers.files import InputFile, open_zip
from accel.runtime.running_job import RunningJob

options: Any = {
    **CSV_OPTIONS,
    "inside_filenames": OrderedDict(),  # Member to dataset name.
    "include_re": "",
    "exclude_re": "",
    "strip_dirs": False,
    "chaining": OptionEnum("off on by_filename by_dsname by_dict by_ziporder")["on"],
}
datasets: Any = ("previous",)


def synthesis(job: RunningJob) -> DotDict:
    path, filename = find_file(job, options.filename)
    given, encodings = from_options(CsvOptions, options), encodings_for(job, options)
    content = [job.file_digest(path), {name: options[name] for name in CSV_OPTIONS if name != "filename"}, encodings]
    shaping, previous = from_options(Shaping, options), datasets.previous
    files: dict[str, Imported] = {}
    with open_zip(InputFile.at(path)) as members:
        names = _dataset_names(path, list(members))
        for member, name in names.items():
            source = members[member]
            open_reader = partial(open_csv, source, given, encodings)
            files[member] = store_rows(job, source.name, open_reader, [content, member], shaping, previous)
            manifest = files[member].manifest(f"{filename}/{member}")
            dataset = job.add_dataset(manifest, name, previous=previous)
            is_last = len(files) == len(names)
            if is_last and DEFAULT not in names.values() and (options.chaining != "off" or len(names) == 1):
                job.add_dataset(manifest, previous=previous)
            previous = previous if options.chaining == "off" else dataset
    for aside in ASIDES:
        _add_aside(job, aside, files, filename)
    return counts(list(files.values()))


def _dataset_names(path: str, members: list[str]) -> dict[str, str]:
    """For each chosen member, in the order of the chain."""
    names = _named(path, members) if options.inside_filenames else _matching(path, members)
    if options.chaining == "by_dict" and not options.inside_filenames:
        raise UserError("chaining='by_dict' needs 'inside_filenames'.")
    owners: dict[str, str] = {}
    for member, name in names.items():
        if name in owners or name in ASIDES:
            other = f"member {owners[name]!r}" if name in owners else "the lines that are set aside"
            raise UserError(
                f"{path}: {member!r} and {other} would both be dataset {name!r}. Name them with 'inside_filenames'."
            )
        owners[name] = member
    orders = {"by_filename": sorted(names), "by_dsname": [owners[name] for name in sorted(owners)]}
    orders["by_ziporder"] = [member for member in members if member in names]
    ordered = orders.get(options.chaining, list(names))
    if options.chaining != "off" and owners.get(DEFAULT, ordered[-1]) != ordered[-1]:
        raise UserError(f"{path}: only the last of a chain can be named 'default'. Use 'inside_filenames'.")
    return {member: names[member] for member in ordered}


def _named(path: str, members: list[str]) -> dict[str, str]:
    if options.include_re or options.exclude_re:
        raise UserError("Give either 'inside_filenames', or 'include_re' and 'exclude_re'.")
    for member in options.inside_filenames.keys() - set(members):
        raise InputError(f"{path} has no member {member!r}.{suggestion(member, members)}")
    return dict(options.inside_filenames)


def _matching(path: str, members: Iterable[str]) -> dict[str, str]:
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
        raise InputError(f"{path} has no member to import. Check the archive, 'include_re' and 'exclude_re'.")
    return names


def _add_aside(job: RunningJob, aside: str, files: dict[str, Imported], filename: str) -> None:
    """One dataset for all the members, if there is anything to put in it or to continue."""
    before = aside_before(datasets.previous, aside)
    each = [file.asides[aside] for file in files.values()]
    rows = sum(columns[0].rows for columns in each)
    if not (rows or before or (aside == "bad" and options.allow_bad)):
        return
    parts = [
        job.write_part(pa.table({"filename": pa.repeat(f"{filename}/{member}", run.rows)}))
        for member, columns in zip(files, each, strict=True)
        for run in columns[0].runs
    ]
    joined = [*columns_over(parts, {"filename": "unicode"}), *stacked(each)]
    job.add_dataset(Manifest(columns=joined, rows=rows, filename=filename), aside, previous=before)
