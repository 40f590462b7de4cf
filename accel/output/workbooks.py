"""A dataset as an Excel workbook. Text stays text, and so does any value that a cell would change.

XlsxWriter makes all but the rows. It takes one cell at a time, which is slow, so Arrow's kernels make those.
"""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from html import escape
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from accel.base.errors import UserError
from accel.base.parallel import ordered_map
from accel.convert.texts import as_texts, concatenated, joined, rewritten
from accel.datasets.arrays import contiguous
from accel.datasets.dataset import Dataset

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_575, 16_384, 32_767

_MOST_DIGITS = 15
_CELLS_AT_A_TIME = 1 << 17
_REMEDY = "Export as CSV instead."
_SHEET = "xl/worksheets/sheet1.xml"
# Without a format of its own, Excel takes text for a number or a formula as soon as its cell is edited.
_FORMATS = {"text": "@", "date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm:ss"}
_STYLES = {kind: number for number, kind in enumerate(_FORMATS, 1)}
# Excel has no earlier days, and takes 1900 for a leap year.
_FIRST_DAY = datetime(1900, 3, 1)
_DAY_OF_1970 = (date(1970, 1, 1) - date(1899, 12, 30)).days
_MICROSECONDS_IN_A_DAY = 86_400e6
# What XML cannot hold is written as _xHHHH_, and so is an underscore that could pass for the start of that.
_UNFIT = "[\x00-\x08\x0b-\x1f\ufffe\uffff]"
_AFTER_UNDERSCORE = "x[0-9A-Fa-f]{4}"


def write_workbook(link: Dataset, path: str, *, progress: Callable[[int, int], object]) -> None:
    """One sheet, with a header."""
    width, height = link.shape
    if height > MOST_ROWS or width > MOST_COLUMNS:
        raise UserError(
            f"{height:,} rows of {width:,} columns do not fit a sheet, which holds {MOST_ROWS:,} below its header, "
            f"of {MOST_COLUMNS:,} columns. {_REMEDY}"
        )
    try:
        _write(link, path, progress, is_huge=False)
    except _TooLargeError:
        # Some spreadsheets cannot read the zip format for large files, so it is the last resort.
        _write(link, path, progress, is_huge=True)


class _TooLargeError(Exception):
    pass


def _write(link: Dataset, path: str, progress: Callable[[int, int], object], *, is_huge: bool) -> None:
    types, height = {name: column.type for name, column in link.columns.items()}, link.shape[1]
    with ZipFile(_blank_workbook(types, height)) as blank, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as book:
        for name in blank.namelist():
            if name != _SHEET:
                book.writestr(blank.getinfo(name), blank.read(name))
        start, end = re.split(rb"(?s)(?<=<sheetData>).*(?=</sheetData>)", blank.read(_SHEET))
        header = _rows(0, pa.table({name: [name] for name in types}), dict.fromkeys(types, "unicode"))
        with book.open(_SHEET, "w", force_zip64=is_huge) as sheet:
            size = sheet.write(start) + sheet.write(header) + len(end)
            for first, rows in ordered_map(lambda piece: (piece[0], _rows(*piece, types)), _pieces(link)):
                if (size := size + len(rows)) > ZIP64_LIMIT and not is_huge:
                    raise _TooLargeError
                sheet.write(rows)
                progress(first - 1, height)
            sheet.write(end)


def _blank_workbook(types: Mapping[str, str], height: int) -> io.BytesIO:
    """Its rows are placeholders. They give the sheet its size, and the formats their numbers, by order of use."""
    with Workbook(file := io.BytesIO(), {"in_memory": True}) as workbook:
        # With the real time, equal rows would give different files.
        workbook.set_properties({"created": datetime(2000, 1, 1)})
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for place, (name, kind) in enumerate(types.items()):
            sheet.set_column(place, place, min(max(len(name), len(_FORMATS.get(kind, "")), 10), 50) + 2)
        for row, pattern in enumerate(_FORMATS.values()):
            sheet.set_row(row, None, workbook.add_format({"num_format": pattern}))
        sheet.write_number(height, len(types) - 1, 0)
        sheet.write_number(0, 0, 0)
    return file


def _pieces(link: Dataset) -> Iterator[tuple[int, pa.Table]]:
    """Each with the number of its first row, where the header's is 0."""
    for block in link.blocks():
        table = block.read()
        step = _CELLS_AT_A_TIME // table.num_columns
        for start in range(0, block.rows, step):
            yield block.first_row + start + 1, table.slice(start, step)


def _rows(first: int, table: pa.Table, types: Mapping[str, str]) -> pa.Buffer:
    numbers = pa.arange(first + 1, first + 1 + table.num_rows).cast(pa.string())
    cells = []
    for place, (name, kind) in enumerate(types.items()):
        values = contiguous(table[name])
        ends = _as_numbers(values, kind)
        if ends.null_count > values.null_count:
            texts = _texts(values, kind)
            if (row := _first_too_long(texts)) is not None:
                raise UserError(
                    f"Row {first + row:,}, column {name!r} has more than the {MOST_CHARACTERS:,} characters "
                    f"that a cell holds. {_REMEDY}"
                )
            start = f'" s="{_STYLES["text"]}" t="inlineStr"><is><t xml:space="preserve">'
            ends = pc.coalesce(ends, joined(start, _escaped(texts), "</t></is></c>"))
        cells.append(joined(f'<c r="{xl_col_to_name(place)}', numbers, ends).fill_null(""))
    return concatenated(joined('<row r="', numbers, '">', *cells, "</row>"))


def _as_numbers(values: pa.Array, kind: str) -> pa.Array:
    """Each cell from the end of its address on. Null unless a number holds the value as it is."""
    if kind == "bool":
        return pc.if_else(values, '" t="b"><v>1</v></c>', '" t="b"><v>0</v></c>')
    if kind in _FORMATS:
        return joined(f'" s="{_STYLES[kind]}"><v>', _days(values, kind).cast(pa.string()), "</v></c>")
    if not kind.startswith(("int", "float", "decimal")):
        return pa.nulls(len(values), pa.string())
    texts = as_texts(values)
    if kind.startswith("float"):
        fits = pc.is_finite(values)
    else:
        digits = pc.ascii_ltrim(pc.replace_substring(texts, ".", ""), "-0")
        fits = pc.and_(values.is_valid(), pc.less_equal(pc.binary_length(digits), _MOST_DIGITS))
    return pc.if_else(fits, joined('"><v>', texts, "</v></c>"), None)


def _days(values: pa.Array, kind: str) -> pa.Array:
    """As Excel counts them. Null for what is too early, or finer than a millisecond."""
    values = values if kind == "time" else values.cast(pa.timestamp("us"))
    fits = pc.equal(pc.microsecond(values), 0)
    days = pc.divide(values.view(pa.int64()).cast(pa.float64(), safe=False), _MICROSECONDS_IN_A_DAY)
    if kind != "time":
        fits, days = pc.and_(fits, pc.greater_equal(values, _FIRST_DAY)), pc.add(days, _DAY_OF_1970)
    return pc.if_else(fits, days, None)


def _texts(values: pa.Array, kind: str) -> pa.Array:
    texts = as_texts(values, kind)
    if kind == "bytes":
        texts = rewritten(texts, lambda text: text.encode(errors="surrogateescape").decode(errors="backslashreplace"))
    return pc.if_else(values.is_valid(), texts, None)


def _first_too_long(texts: pa.Array) -> int | None:
    """Excel counts in UTF-16."""
    rows = pc.indices_nonzero(pc.greater(pc.binary_length(texts), MOST_CHARACTERS)).to_pylist()
    return next((row for row in rows if len(texts[row].as_py().encode("utf-16-le")) > 2 * MOST_CHARACTERS), None)


def _escaped(texts: pa.Array) -> pa.Array:
    def escape_all(text: str) -> str:
        return escape(
            re.sub(f"{_UNFIT}|_(?={_AFTER_UNDERSCORE})", lambda it: f"_x{ord(it[0]):04X}_", text), quote=False
        )

    needs_it = pc.match_substring_regex(texts, f"[&<>]|{_UNFIT}|_{_AFTER_UNDERSCORE}")
    return rewritten(texts, escape_all, where=needs_it.fill_null(False))
