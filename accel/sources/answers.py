"""What a web server has sent: data in some format, or a page or a message in its place."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from textwrap import shorten
from typing import Any

from accel.base.errors import InputError
from accel.base.names import find_column
from accel.readers.files import InputFile
from accel.readers.signatures import is_workbook
from accel.sources.web import Download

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


def doubt_about(columns: Sequence[str], rows: int, known: Sequence[str], *, is_whole: bool, kind: str) -> str | None:
    """Almost any text can be read as a table. `known` are the columns that the feed had before."""
    header = shorten(", ".join(columns), 200)
    if not (rows or is_whole):
        return f"only the line {header!r}, with no stated length: perhaps it was cut off"
    if any(find_column(column, known) for column in columns):
        return None
    if known:
        return f"{header!r}, which has none of its earlier columns, such as {known[0]!r}: perhaps an error message"
    is_short = kind in ("csv", "fixed") and (not rows or (len(columns) == 1 and rows < _LONGEST_MESSAGE))
    if is_short and (any(map(_MESSAGE.search, columns)) or (len(columns), rows) == (1, 0)):
        return f"{header!r}, which looks like an error message, not a table"
    return None


def format_of(source: InputFile, fetched: Download, options: Mapping[str, Any]) -> str:
    with source.content() as content:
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


def stated_charset(fetched: Download) -> str | None:
    """None unless it tells anything."""
    stated = re.search(r'charset="?([\w.:-]+)', fetched.content_type)
    try:
        name = stated and codecs.lookup(stated[1]).name
    except LookupError:
        return None
    return None if name in _IDLE_CHARSETS else name
