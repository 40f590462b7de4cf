"""Importing the files in a zip archive, each as a dataset of its own."""

import re
from collections.abc import Iterable
from typing import Any

from accel.base.errors import InputError, Setting, UserError
from accel.base.names import suggestion
from accel.datasets.fitting import OtherColumnsError
from accel.datasets.manifest import DEFAULT, Manifest
from accel.dotdict import DotDict
from accel.identity.hashing import hash_record
from accel.ops.importing import (
    ASIDES,
    Imported,
    advising_importers,
    aside_before,
    counts,
    next_link,
    stacked_asides,
    store_file,
    with_filename,
)
from accel.ops.importing_folders import Found, find_sources, import_found
from accel.ops.importing_groups import Source
from accel.readers.files import open_zip, reopened
from accel.readers.formats import Format
from accel.runtime.running_job import RunningJob


def import_zip(job: RunningJob, kind: Format, options: DotDict, previous: Any) -> DotDict:
    found = find_sources(job, options.filename)
    kind.check(options)
    if not found.is_one_file:
        return import_found(job, kind, _members_of(found, options), options, previous)
    filename, digest, archive, _ = found.sources[0]
    path, before = archive.name, previous
    files: dict[str, Imported] = {}
    with advising_importers(), open_zip(archive) as members:
        names = _dataset_names(path, list(members), options)
        for member, name in names.items():
            label = f"{filename}/{member}"
            files[label] = store_file(job, kind, members[member], [digest, member], options, before, name=label)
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
        rows = stacked_asides(job, [with_filename(job, file.asides[aside], label) for label, file in files.items()])
        earlier = aside_before(previous, aside)
        if rows[0].rows or earlier or (aside == "bad" and options.allow_bad):
            job.add_dataset(Manifest(columns=rows, rows=rows[0].rows, filename=filename), aside, previous=earlier)
    return counts(list(files.values()))


def _members_of(archives: Found, options: DotDict) -> Found:
    """The chosen members of several archives, which are then like the files of a folder."""
    if options.inside_filenames or options.chaining != "on":
        raise UserError("Several archives give one dataset, so 'inside_filenames' and 'chaining' do not apply.")
    sources = []
    for archive in archives.sources:
        with open_zip(archive.file) as members:
            for name in _matching(archive.file.name, members, options):
                digest, member = (
                    hash_record("member", [archive.digest, name]),
                    reopened(archive.file, name, members[name]),
                )
                sources.append(Source(f"{archive.name}/{name}", digest, member))
    return archives._replace(sources=sources)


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
