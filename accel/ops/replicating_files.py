"""`replicate` for a file on the web: download it if it has changed, and hand it to the importer of its format."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from accel.base.errors import InputError, UserError
from accel.base.names import suggestion
from accel.dotdict import DotDict
from accel.identity.hashing import hash_file, hash_secret
from accel.identity.values import encode
from accel.ops.importing import Imported, Shaping, add_datasets, encodings_for, from_options, store_rows
from accel.readers.batches import Reader
from accel.readers.csv.dialect import CsvOptions
from accel.readers.csv.reader import open_csv
from accel.readers.files import InputFile, open_zip
from accel.readers.fixed_width import FixedOptions, open_fixed
from accel.readers.headings import HeadingOptions
from accel.readers.json_lines import open_json_lines
from accel.readers.parquet_files import open_parquet
from accel.readers.workbooks import open_sheet
from accel.runtime.running_job import RunningJob
from accel.sources.answers import doubt_about, format_of, stated_charset
from accel.sources.web import Request, download
from accel.standard import a_csvimport, a_excelimport, a_fixedimport, a_jsonimport, a_parquetimport

FORMAT_OPTIONS: dict[str, dict[str, Any]] = {
    "csv": a_csvimport.options,
    "zip": {**a_csvimport.options, "member": str},
    "excel": a_excelimport.options,
    "parquet": a_parquetimport.options,
    "json": a_jsonimport.options,
    "fixed": a_fixedimport.options,
}
IMPORT_OPTIONS = {name: it for options in FORMAT_OPTIONS.values() for name, it in options.items() if name != "filename"}


class _NotStored(Exception):
    """No job has these bytes' rows under these options."""


def replicate_file(job: RunningJob, options: Mapping[str, Any], previous: Any) -> DotDict:
    request = from_options(Request, options)
    path = f"{job.scratch_folder()}/download"
    feed = _feed(request)
    # What was taken on trust is no answer for a call that checks.
    subject = f"{options['format']} {request.allow_doubtful} {feed}"
    # The note ties the server's version to the digest of the very bytes that came with it.
    note = job.note(subject) or {"version": {}}
    fetched = download(request, path, known=note["version"], progress=job.progress)
    if fetched is None:
        with suppress(_NotStored):
            return add_datasets(job, _import(job, request.name, None, note, options, previous), request.name, previous)
        fetched = download(request, path, known={}, progress=job.progress)
        assert fetched
    source = InputFile.at(path, request.name)
    kind = format_of(source, fetched, options)
    note = {"version": fetched.version, "digest": hash_file(path), "format": kind, "charset": stated_charset(fetched)}
    imported = _import(job, source.name, source, note, options, previous)
    columns = [column.name for column in imported.columns if column.name != options["lineno_label"]]
    # Other options may give other columns.
    reading = repr([feed, encode({option: options[option] for option in IMPORT_OPTIONS})])
    known = [*(job.note(reading) or ()), *(previous.columns if previous else ())]
    doubt = doubt_about(columns, imported.columns[0].rows, known, is_whole=fetched.is_whole, kind=kind)
    if doubt and not request.allow_doubtful:
        raise InputError(f"{request.name} gave {doubt}. If it is data, give allow_doubtful=True.")
    job.keep_note(reading, columns)
    job.keep_note(subject, note)
    return add_datasets(job, imported, request.name, previous)


def refuse_unused(options: Mapping[str, Any], used: Mapping[str, Any], source: str) -> None:
    for name, declared in IMPORT_OPTIONS.items():
        if name not in used and options[name] and options[name] != declared:
            raise UserError(f"The option {name!r} does not apply to {source}.")


def _feed(request: Request) -> str:
    """Other credentials may get another file, so they count, through a hash that is made for passwords."""
    if request.url == request.name and not (request.token or request.headers):
        return request.url
    secret = repr([request.url, request.token, sorted(request.headers.items())]).encode()
    return hash_secret(secret, salt=request.name.encode())


def _import(
    job: RunningJob,
    name: str,
    source: InputFile | None,
    note: Mapping[str, Any],
    options: Mapping[str, Any],
    previous: Any,
) -> Imported:
    """Without a `source`, the rows must be stored already."""
    kind, encodings = note["format"], encodings_for(job, options)
    if encodings and note.get("charset"):
        encodings = ["utf_8", note["charset"]]
    refuse_unused(options, FORMAT_OPTIONS[kind], f"{name}, whose format is {kind}")
    content = [note["digest"], kind, {option: options[option] for option in IMPORT_OPTIONS}, encodings]
    with ExitStack() as stack:

        def open_reader() -> Reader:
            if source and kind == "zip":
                member = _member(name, stack.enter_context(open_zip(source)), options["member"])
                return _open(job, "csv", member, options, encodings)
            return _open(job, kind, source or _not_stored(), options, encodings)

        return store_rows(job, name, open_reader, content, from_options(Shaping, options), previous)


def _not_stored() -> NoReturn:
    raise _NotStored


def _open(job: RunningJob, kind: str, source: InputFile, options: Mapping[str, Any], encodings: list[str]) -> Reader:
    if kind == "excel":
        return open_sheet(source, options["sheet"], from_options(HeadingOptions, options))
    if kind == "parquet":
        return open_parquet(source)
    if kind == "json":
        return open_json_lines(
            source,
            scratch_folder=job.scratch_folder(),
            encoding=options["encoding"],
            encodings=encodings,
            allow_bad=options["allow_bad"],
        )
    if kind == "fixed":
        return open_fixed(source, from_options(FixedOptions, options), encodings)
    return open_csv(source, from_options(CsvOptions, options), encodings)


def _member(name: str, members: Mapping[str, InputFile], wanted: str | None) -> InputFile:
    if wanted is None and len(members) == 1:
        return next(iter(members.values()))
    if wanted is None:
        raise InputError(f"{name} has {len(members):,} members. Name one with 'member'.{suggestion('', members)}")
    if wanted not in members:
        raise InputError(f"{name} has no member {wanted!r}.{suggestion(wanted, members)}")
    return members[wanted]
