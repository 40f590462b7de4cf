"""`replicate` for a file on the web: download it if it has changed, and hand it to the importer of its format."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from textwrap import shorten
from typing import Any, NoReturn

from accel.dotdict import DotDict
from accel.error import InputError, UserError
from accel.formats.batches import Reader
from accel.formats.compression import Source, open_content
from accel.formats.csv.dialect import CsvOptions
from accel.formats.csv.reader import open_csv
from accel.formats.fixed_width import FixedOptions, open_fixed
from accel.formats.headings import HeadingOptions
from accel.formats.json_lines import open_json_lines
from accel.formats.parquet_files import open_parquet
from accel.formats.signatures import is_workbook
from accel.formats.sources.web import Download, Request, download
from accel.formats.workbooks import open_sheet
from accel.formats.zips import open_zip
from accel.identity.hashing import hash_file, hash_secret
from accel.identity.values import encode
from accel.names import find_column, suggestion
from accel.runtime.running_job import RunningJob
from accel.standard import a_csvimport, a_excelimport, a_fixedimport, a_jsonimport, a_parquetimport
from accel.standard.importing import Imported, Shaping, add_datasets, encodings_for, from_options, store_rows

FORMAT_OPTIONS: dict[str, dict[str, Any]] = {
    "csv": a_csvimport.options,
    "zip": {**a_csvimport.options, "member": str},
    "excel": a_excelimport.options,
    "parquet": a_parquetimport.options,
    "json": a_jsonimport.options,
    "fixed": a_fixedimport.options,
}
IMPORT_OPTIONS = {name: it for options in FORMAT_OPTIONS.values() for name, it in options.items() if name != "filename"}

_START = rb"(?:\xef\xbb\xbf)?\s*"
_HTML_TAGS = rb"(?:html|head|body|title|meta|script|div|center|h1|p|pre|br)\b[ />]"
# Any other tag must be closed too, since some CSV files start with <TICKER>,<DATE>.
_PAGE = re.compile(_START + rb"<(?:!|\?xml|" + _HTML_TAGS + rb"|[a-z].*</[\w:]+>)", re.I | re.S)
# What a message has, and a column's name hardly does.
_MESSAGE = re.compile(
    r"(?i)^(error|warning|sorry)(:|$)|\b(please|sorry|unavailable|denied|exceeded|forbidden|unauthori[sz]ed)\b"
    r"|\b(not found|try again|too many|server error|invalid \w)|\w \w+ \w+[.!]$|^[45]\d\d \w"
)
_LONGEST_MESSAGE = 20
_REPORT_KEYS = {"message", "detail", "title", "type", "code", "status", "success", "documentation_url"}
# Servers say these of whatever they send, so they tell nothing.
_IDLE_CHARSETS = ("ascii", "utf-8", "iso8859-1")
_SIGNATURES = {"zip": rb"PK(?:\x03\x04|\x05\x06)", "parquet": rb"PAR1\x15", "json": _START + rb'(?:\[\s*)?\{\s*["}]'}


class _NotStored(Exception):
    """No job has these bytes' rows under these options."""


def replicate_file(job: RunningJob, options: Mapping[str, Any], previous: Any) -> DotDict:
    request = from_options(Request, options)
    path = f"{job.scratch_folder()}/download"
    # What was taken on trust is no answer for a call that checks.
    subject = f"{options['format']} {request.allow_doubtful} {_subject(request)}"
    # The note ties the server's version to the digest of the very bytes that came with it.
    note = job.note(subject) or {"version": {}}
    fetched = download(request, path, known=note["version"], progress=job.progress)
    if fetched is None:
        with suppress(_NotStored):
            return add_datasets(job, _import(job, request.name, None, note, options, previous), request.name, previous)
        fetched = download(request, path, known={}, progress=job.progress)
        assert fetched
    source = Source.of_file(path, request.name)
    kind = _format_of(source, fetched, options)
    note = {"version": fetched.version, "digest": hash_file(path), "format": kind, "charset": _charset(fetched)}
    imported = _import(job, source.name, source, note, options, previous)
    _refuse_doubtful(job, request.name, imported, options, previous, kind=kind, is_whole=fetched.is_whole)
    job.keep_note(subject, note)
    return add_datasets(job, imported, request.name, previous)


def refuse_unused(options: Mapping[str, Any], used: Mapping[str, Any], source: str) -> None:
    for name, declared in IMPORT_OPTIONS.items():
        if name not in used and options[name] and options[name] != declared:
            raise UserError(f"The option {name!r} does not apply to {source}.")


def _subject(request: Request) -> str:
    """Other credentials may get another file, so they count, through a hash that is made for passwords."""
    if request.url == request.name and not (request.token or request.headers):
        return request.url
    secret = repr([request.url, request.token, sorted(request.headers.items())]).encode()
    return hash_secret(secret, salt=request.name.encode())


def _refuse_doubtful(
    job: RunningJob,
    name: str,
    imported: Imported,
    options: Mapping[str, Any],
    previous: Any,
    *,
    kind: str,
    is_whole: bool,
) -> None:
    """Almost any text can be read as a table, so it is held against what this address gave before."""
    subject = repr([name, encode({option: options[option] for option in IMPORT_OPTIONS})])
    columns = [column.name for column in imported.columns if column.name != options["lineno_label"]]
    known = [*(job.note(subject) or ()), *(previous.columns if previous else ())]
    doubt = _doubt(columns, imported.columns[0].rows, known, is_whole=is_whole, is_text=kind in ("csv", "fixed"))
    if doubt and not options["allow_doubtful"]:
        raise InputError(f"{name} gave {doubt}. If it is data, give allow_doubtful=True.")
    job.keep_note(subject, columns)


def _doubt(columns: Sequence[str], rows: int, known: Sequence[str], *, is_whole: bool, is_text: bool) -> str | None:
    header = shorten(", ".join(columns), 200)
    if not (rows or is_whole):
        return f"only the line {header!r}, with no stated length: perhaps it was cut off"
    if any(find_column(column, known) for column in columns):
        return None
    if known:
        return f"{header!r}, which has none of its earlier columns, such as {known[0]!r}: perhaps an error message"
    is_short = not rows or (len(columns) == 1 and rows < _LONGEST_MESSAGE)
    if is_text and is_short and (any(map(_MESSAGE.search, columns)) or (len(columns), rows) == (1, 0)):
        return f"{header!r}, which looks like an error message, not a table"
    return None


def _format_of(source: Source, fetched: Download, options: Mapping[str, Any]) -> str:
    with open_content(source) as content:
        head = content.read(1 << 12)
    if _PAGE.match(head) or ("html" in fetched.content_type and not options["format"]):
        remedy = "Check the address and the login." + " If it is data, give 'format'." * (not _PAGE.match(head))
        raise InputError(f"{source.name} gave a web page or XML, not a table. {remedy}")
    if not head:
        raise InputError(f"{source.name} gave an empty file.")
    found = "excel" if is_workbook(head) else next((kind for kind, it in _SIGNATURES.items() if re.match(it, head)), "")
    expects_csv = options["format"] == "csv" or re.search(r"(?i)\.[ct]sv(\.\w+)?$", source.name.partition("?")[0])
    if found == "json" and expects_csv and options["format"] != "json":
        raise InputError(f"{source.name} gave JSON, not CSV: perhaps an error report. If not, give format='json'.")
    if found == "json" and not options["format"] and _is_error_report(head):
        raise InputError(f"{source.name} gave an error report in JSON. If it is data, give format='json'.")
    return str(options["format"] or found or ("fixed" if options["widths"] or options["positions"] else "csv"))


def _is_error_report(head: bytearray) -> bool:
    """The whole file is one object that names an error, or has nothing but a message."""
    try:
        report = json.loads(head)
    except (ValueError, RecursionError):
        return False
    if not isinstance(report, dict):
        return False
    is_remark = bool(report.keys() & {"message", "detail"}) and report.keys() <= _REPORT_KEYS
    return is_remark or bool(report.get("error") or report.get("errors"))


def _charset(fetched: Download) -> str | None:
    """The one that the server states, if it tells anything."""
    stated = re.search(r'charset="?([\w.:-]+)', fetched.content_type)
    try:
        name = stated and codecs.lookup(stated[1]).name
    except LookupError:
        return None
    return None if name in _IDLE_CHARSETS else name


def _import(
    job: RunningJob,
    name: str,
    source: Source | None,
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
                return _open("csv", member, options, encodings)
            return _open(kind, source or _not_stored(), options, encodings)

        return store_rows(job, name, open_reader, content, from_options(Shaping, options), previous)


def _not_stored() -> NoReturn:
    raise _NotStored


def _open(kind: str, source: Source, options: Mapping[str, Any], encodings: list[str]) -> Reader:
    if kind == "excel":
        return open_sheet(source, options["sheet"], from_options(HeadingOptions, options))
    if kind == "parquet":
        return open_parquet(source)
    if kind == "json":
        return open_json_lines(
            source, encoding=options["encoding"], encodings=encodings, allow_bad=options["allow_bad"]
        )
    if kind == "fixed":
        return open_fixed(source, from_options(FixedOptions, options), encodings)
    return open_csv(source, from_options(CsvOptions, options), encodings)


def _member(name: str, members: Mapping[str, Source], wanted: str | None) -> Source:
    if wanted is None and len(members) == 1:
        return next(iter(members.values()))
    if wanted is None:
        raise InputError(f"{name} has {len(members):,} members. Name one with 'member'.{suggestion('', members)}")
    if wanted not in members:
        raise InputError(f"{name} has no member {wanted!r}.{suggestion(wanted, members)}")
    return members[wanted]
