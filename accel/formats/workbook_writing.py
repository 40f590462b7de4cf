"""A dataset as an Excel workbook. Text stays text, and so does any value that a cell would change."""

import math
from collections.abc import Callable
from datetime import datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
from xlsxwriter import Workbook

from accel.datasets.dataset import Dataset
from accel.error import UserError
from accel.formats.texts import as_texts

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_575, 16_384, 32_767

_MOST_DIGITS = 15
_ROWS_AT_A_TIME = 4096
_FORMATS = {"date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss", "time": "hh:mm:ss"}
_REMEDY = "Export as CSV instead."


def write_workbook(link: Dataset, path: str, *, scratch: str, progress: Callable[[int, int], object]) -> None:
    """One sheet, with a header. Rows go to `scratch` as they come."""
    width, height = link.shape
    if height > MOST_ROWS or width > MOST_COLUMNS:
        raise UserError(
            f"{height:,} rows of {width:,} columns do not fit a sheet, which holds {MOST_ROWS:,} below its header, "
            f"of {MOST_COLUMNS:,} columns. {_REMEDY}"
        )
    workbook = Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
    # With the real time, equal rows would give different files.
    workbook.set_properties({"created": datetime(2000, 1, 1)})
    sheet = _Sheet(workbook, {name: column.type for name, column in link.columns.items()})
    for block in link.blocks():
        table = block.read()
        for start in range(0, block.rows, _ROWS_AT_A_TIME):
            sheet.add(table.slice(start, _ROWS_AT_A_TIME), block.first_row + start + 1)
            progress(block.first_row + start, height)
    workbook.close()


class _Sheet:
    def __init__(self, workbook: Workbook, types: dict[str, str]) -> None:
        self._sheet, self._names, self._kinds = workbook.add_worksheet(), list(types), list(types.values())
        self._formats = {kind: workbook.add_format({"num_format": pattern}) for kind, pattern in _FORMATS.items()}
        # Without it, Excel takes text for a number or a formula as soon as its cell is edited.
        self._text_format = workbook.add_format({"num_format": "@"})
        self._sheet.freeze_panes(1, 0)
        for place, (name, kind) in enumerate(types.items()):
            self._sheet.set_column(place, place, min(max(len(name), len(_FORMATS.get(kind, "")), 10), 50) + 2)
            self._write_text(0, place, name)

    def add(self, table: pa.Table, first_row: int) -> None:
        columns = [_cells(values, kind) for values, kind in zip(table.columns, self._kinds, strict=True)]
        for row, cells in enumerate(zip(*columns, strict=True), first_row):
            for place, cell in enumerate(cells):
                if isinstance(cell, str):
                    self._write_text(row, place, cell)
                elif cell is not None:
                    self._sheet.write(row, place, cell, self._formats.get(self._kinds[place]))

    def _write_text(self, row: int, place: int, text: str) -> None:
        if len(text) > MOST_CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * MOST_CHARACTERS:
            raise UserError(
                f"Row {row:,}, column {self._names[place]!r} has more than the {MOST_CHARACTERS:,} characters "
                f"that a cell holds. {_REMEDY}"
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # The writer would take this for markup of its own, unless it comes in pieces.
            self._sheet.write_rich_string(row, place, text[0], text[1], text[2:], self._text_format)
        else:
            self._sheet.write_string(row, place, text, self._text_format)


def _cells(values: pa.ChunkedArray, kind: str) -> list[Any]:
    if kind in ("unicode", "ascii", "json", "bool", "int32"):
        return list(values.to_pylist())
    texts = [text.decode(errors="backslashreplace") for text in as_texts(values, kind).view(pa.binary()).to_pylist()]
    if kind in ("bytes", "pickle", "datetimetz"):
        return [text if is_valid else None for text, is_valid in zip(texts, values.is_valid().to_pylist(), strict=True)]
    cells = [float(text) if text else None for text in texts] if kind == "float32" else values.to_pylist()
    return [cell if cell is None or _fits(cell) else text for cell, text in zip(cells, texts, strict=True)]


def _fits(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return len(str(abs(value))) <= _MOST_DIGITS
    if isinstance(value, Decimal):
        return len(value.as_tuple().digits) <= _MOST_DIGITS
    if isinstance(value, datetime | time) and value.microsecond % 1000:
        return False
    # Excel has no earlier days, and takes 1900 for a leap year.
    return isinstance(value, time) or bool((value.year, value.month) >= (1900, 3))
