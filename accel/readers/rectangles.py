"""How many cells the sheets of an ods, xls or xlsb workbook span, without loading them.

The library holds each sheet's whole rectangle, at 64 bytes a cell, and for these formats there is no other reader.
"""

import re
import struct
import zipfile
from collections.abc import Iterator
from io import BufferedReader

from accel.base.errors import InputError
from accel.readers.files import InputFile

_ALWAYS_ALLOWED_CELLS = 10_000_000
# Each filled cell takes several bytes, so a sheet with more cells than this is nearly empty.
_CELLS_FOR_A_BYTE = 1

# The rows and columns that a sheet spans.
_Size = tuple[int, int]

_XLS_DIMENSIONS = re.compile(rb"(?s)\x00\x02\x0e\x00(...\x00...\x00.[\x00\x01].[\x00\x01])\x00\x00")
_XLSB_ROW, _XLSB_FILLED_CELLS = 0, range(2, 12)
_XLSB_RECORD = re.compile(rb"(?s)([\x80-\xff]?.)([\x80-\xff]{0,3}.)")
_ODS_TABLE = re.compile(rb"<table:table[\s>]")
_ODS_ROW = re.compile(rb"<table:table-row\b")
_ODS_CELL = re.compile(rb"<table:(?:covered-)?table-cell\b[^>]*")
_ODS_ROWS, _ODS_COLUMNS = (re.compile(rb"""-%b-repeated=["'](\d{1,9})""" % it) for it in (b"rows", b"columns"))
_ODS_FILLED = re.compile(rb"value-type=|table:formula=")


def refuse_far_cells(source: InputFile, file: BufferedReader) -> None:
    sizes, size = _sizes(file, source.size)
    if sum(rows * columns for rows, columns in sizes) > _ALWAYS_ALLOWED_CELLS + _CELLS_FOR_A_BYTE * size:
        rows, columns = max(sizes, key=lambda size: size[0] * size[1])
        raise InputError(
            f"{source.name} has a sheet whose cells lie {rows:,} rows and {columns:,} columns apart, "
            "which is too far for this format.",
            remedy="Delete the stray cells, or save it as xlsx.",
        )


def _sizes(file: BufferedReader, size: int) -> tuple[list[_Size], int]:
    """Of each sheet, and the bytes that describe them."""
    if not zipfile.is_zipfile(file):
        file.seek(0)
        stated = (struct.unpack("<IIHH", found) for found in _XLS_DIMENSIONS.findall(file.read()))
        # Such a record also counts cells that only have a format, and those need not take any bytes.
        return [
            (bottom - top, right - left) for top, bottom, left, right in stated if top < bottom <= 1 << 16
        ], 4 * size
    with zipfile.ZipFile(file) as archive:
        if "content.xml" in archive.namelist():
            text = archive.read("content.xml")
            return [_size(_ods_cells(sheet)) for sheet in _ODS_TABLE.split(text)[1:]], len(text)
        sheets = [it for it in archive.infolist() if re.fullmatch(r"xl/worksheets/[^/]*\.bin", it.filename)]
        return [_size(_xlsb_cells(archive.read(it))) for it in sheets], sum(it.file_size for it in sheets)


def _size(cells: Iterator[tuple[int, int]]) -> _Size:
    """From the row and the column of filled cells, in the order of their rows."""
    top = bottom = None
    columns = set()
    for bottom, column in cells:
        top = bottom if top is None else top
        columns.add(column)
    return (0, 0) if top is None or bottom is None else (bottom - top + 1, max(columns) - min(columns) + 1)


def _ods_cells(sheet: bytes) -> Iterator[tuple[int, int]]:
    """The corners of each run of filled cells. Equal neighbours are written once, with their number."""
    row = 0
    for text in _ODS_ROW.split(sheet)[1:]:
        rows, column = _repeats(_ODS_ROWS, text), 0
        for cell in _ODS_CELL.findall(text):
            columns = _repeats(_ODS_COLUMNS, cell)
            if _ODS_FILLED.search(cell):
                yield row, column
                yield row + rows - 1, column + columns - 1
            column += columns
        row += rows


def _repeats(attribute: re.Pattern[bytes], text: bytes) -> int:
    return int(found[1]) if (found := attribute.search(text)) else 1


def _xlsb_cells(sheet: bytes) -> Iterator[tuple[int, int]]:
    """A record is its kind, its size in groups of seven bits, and its bytes. These start with the row or column."""
    row = position = 0
    while record := _XLSB_RECORD.match(sheet, position):
        kind, start = record[1][0], record.end()
        position = start + sum((byte & 127) << 7 * place for place, byte in enumerate(record[2]))
        number = int.from_bytes(sheet[start : start + 4], "little")
        if kind == _XLSB_ROW:
            row = number
        elif kind in _XLSB_FILLED_CELLS:
            yield row, number
