"""Telling from its first bytes that a file is not the text that it was taken for."""

import re

from accel.base.errors import InputError

_WORKBOOK = "Import it with excelimport."
_EXPORT = "Export the table from the program that made it."
_KINDS = {
    re.compile(pattern, re.DOTALL): description
    for pattern, description in {
        rb"PK\x03\x04(?:.{26}(?:\[Content_Types]|_rels/|docProps/|xl/)|.*?opendocument\.spreadsheet)": (
            "a workbook",
            _WORKBOOK,
        ),
        rb"\xd0\xcf\x11\xe0": ("an Excel workbook, or another Office file", _WORKBOOK),
        rb"PK(?:\x03\x04|\x05\x06)": ("a zip archive", "Import it with csvimport_zip."),
        rb"PAR1\x15": ("a Parquet file", "Import it with parquetimport."),
        rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ][0 ][0\0]": ("an archive", "Unpack it first."),
        rb"%PDF-\d": ("a PDF document", _EXPORT),
        rb"SQLite format 3\0": ("a SQLite database", _EXPORT),
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("an image", _EXPORT),
        rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|\?xml )": ("a web page or XML", _EXPORT),
    }.items()
}


def is_workbook(head: bytes | bytearray) -> bool:
    return any(signature.match(head) for signature, (_, remedy) in _KINDS.items() if remedy == _WORKBOOK)


def refuse_other_formats(name: str, head: bytes | bytearray) -> None:
    for signature, (kind, remedy) in _KINDS.items():
        if signature.match(head):
            raise InputError(f"{name} is {kind}, not a table in plain text. {remedy}")
