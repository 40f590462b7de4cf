"""The quick ways between Python values and Arrow give what the general ones give."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from accel.datasets.accepting import ColumnRule
from accel.datasets.iterating import python_values

VALUES = {
    "unicode": ["", "å\n", ""],
    "ascii": ["a", "b", "a"],
    "bytes": [b"\xff", b"", b""],
    "bool": [True, False, True],
    "int32": [0, -(2**31), 2**31 - 1],
    "int64": [0, -(2**63), 2**63 - 1],
    "float32": [0.1, -0.0, float("inf")],
    "float64": [0.1, 1e300, -0.0],
    "number": [0.5, 3.0, -7.0],
    "decimal(12,2)": [Decimal("-0.05"), Decimal("12.00"), Decimal("0.00")],
    "date": [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)],
    "time": [time(0), time(12, 30), time(23, 59, 59, 5)],
    "datetime": [datetime(1, 1, 1), datetime(1969, 1, 1, 0, 0, 0, 7), datetime.max],
    "datetimetz": [datetime(1969, 1, 1, 0, 0, 0, 7, tzinfo=UTC), datetime(2024, 6, 1, tzinfo=UTC)],
}


@pytest.mark.parametrize("nulls", [[], [None]])
@pytest.mark.parametrize("kind", VALUES)
def test_whole_lists_and_arrays_are_accepted_as_each_value_is(kind, nulls):
    rule, values = ColumnRule.declared("v", kind, none_support=True), VALUES[kind] + nulls
    one_by_one = rule._array(list(map(rule.accept, values))).to_pylist()
    assert repr(rule.from_values(values).to_pylist()) == repr(one_by_one)
    assert repr(rule.from_column(pa.chunked_array([values])).to_pylist()) == repr(one_by_one)


@pytest.mark.parametrize("nulls", [[], [None]])
@pytest.mark.parametrize("kind", sorted(VALUES.keys() - {"number"}))
def test_values_are_read_as_arrow_converts_them(kind, nulls):
    array = pa.array(VALUES[kind] + nulls, ColumnRule.declared("v", kind).arrow_type)
    for whole in array, array.dictionary_encode():
        values = pa.chunked_array([whole, whole[1:], whole[:0], whole[:1]])
        assert list(python_values(values, kind)) == values.to_pylist()
