"""Bad cells as errors and as rows, through the converter and the collector."""

import pyarrow as pa
import pytest
from memory_rows import Parts, stream

from accel.base.errors import Setting
from accel.convert.converter import convert_rows
from accel.convert.objections import AmbiguousError, BadCellsError
from accel.convert.rejects import Rejects
from accel.convert.targets import Typing
from accel.datasets.origins import MOST_RUNS, line_in

PIECES = [pa.table({"n": ["1", "x"], "row": ["y", "z"]}), pa.table({"n": ["3", "w"], "row": ["5", "6"]})]


def lines_left(converted):
    return stream(PIECES).origin.keeping(converted.spans, converted.rows).lines


def test_an_error_keeps_its_advice_apart_from_its_cause():
    with pytest.raises(BadCellsError) as bad:
        convert_rows(stream(PIECES), Typing(types="int"), Parts().write)
    assert bad.value.place == "f.csv, line 2, column 'row'"
    assert bad.value.cause.splitlines() == [
        "'y' does not fit int64. The column has 1 more such value.",
        "f.csv, line 3, column 'n': 'x' does not fit int64. The column has 1 more such value.",
    ]
    assert bad.value.advice().endswith("filter_bad=True, defaults={'row': None} or types={'row': 'text'}.")
    with pytest.raises(AmbiguousError) as unclear:
        convert_rows(stream([pa.table({"day": ["1/2/2024"]})]), Typing(), Parts().write)
    assert unclear.value.cause.endswith("as well as 'date:MM/dd/yyyy'.")
    assert Setting("types", {"*": "auto", "day": "date:dd/MM/yyyy"}) in unclear.value.remedy


@pytest.mark.parametrize(
    ("every_bad_cell", "expected"),
    [
        (False, [(2, "row", "y"), (3, "n", "x"), (5, "n", "w")]),
        (True, [(2, "row", "y"), (3, "n", "x"), (3, "row", "z"), (5, "n", "w")]),
    ],
)
def test_bad_has_each_row_or_each_cell(every_bad_cell, expected):
    parts, typing = Parts(), Typing(types="int", filter_bad=True)
    converted = convert_rows(stream(PIECES), typing, parts.write, every_bad_cell=every_bad_cell)
    bad = parts.read(converted.bad)
    assert sorted(zip(bad["lineno"], bad["column"], bad["value"], strict=True)) == expected
    assert set(bad["row_"]) == {"y", "z", "6"}
    assert (parts.read(converted.columns), converted.bad_rows) == ({"n": [3], "row": [5]}, 3)
    assert line_in(lines_left(converted), 0) == 4


@pytest.mark.parametrize("gap", [2, 5])
def test_a_kept_row_has_its_own_line_or_none(gap):
    cells = ["x" if line % gap == 0 else str(line) for line in range(2, 3002)]
    parts, pieces = Parts(), [pa.table({"n": cells[start : start + 700]}) for start in range(0, len(cells), 700)]
    converted = convert_rows(stream(pieces), Typing(types="int", filter_bad=True), parts.write)
    true = parts.read(converted.columns)["n"]
    lines = lines_left(converted)
    found = [line_in(lines, row) for row in range(converted.rows)]
    known = len(found) - found.count(None)
    assert found[:known] == true[:known]
    assert known >= (len(true) if gap == 5 else MOST_RUNS - 1)


def test_batches_may_have_different_columns():
    parts = Parts()
    first, whole = (
        Rejects(parts.write, {"lineno": "int64"}),
        Rejects(parts.write, {"reason": "unicode"}, {"n": "int64"}),
    )
    first.add({"lineno": [7]})
    whole.add({"reason": "odd"}, rows=pa.table({"n": [1, 3]}))
    whole.add({"reason": []})
    whole.add({"reason": "no rows"})
    whole.keep_stored(first.columns())
    assert whole.count == 4
    assert parts.read(whole.columns()) == {
        "reason": ["odd", "odd", "no rows", None],
        "n": [1, 3, None, None],
        "lineno": [None, None, None, 7],
    }
