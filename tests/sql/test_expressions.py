import random

import pyarrow as pa
import pytest

from accel.sql.connection import Connection, ShortageError, SqlError
from accel.sql.expressions import RowFailure, compile_expression


@pytest.mark.parametrize("sql", ["coalesce(a || '!', 'none')", "a::int", "a IN (SELECT '1' UNION SELECT '4')"])
def test_coded_values_give_what_plain_ones_do(sql):
    chance = random.Random(sql)

    def outcome(values):
        try:
            return expression.evaluate(connection, {"a": pa.chunked_array([values])}, len(values)).to_pylist()
        except RowFailure as failure:
            return failure.row, str(failure)

    with Connection(threads=1) as connection:
        expression = compile_expression(connection, "it", sql, {"a": "unicode"})
        for _ in range(25):
            values = pa.array(chance.choices([*"1112223456x", None], k=chance.randint(2, 8)), pa.string())
            # Without the first row, the dictionary may hold a value that no row has.
            assert outcome(values.dictionary_encode()[1:]) == outcome(values[1:])


def test_an_error_keeps_its_place_apart_from_its_cause():
    with Connection(threads=1) as connection, pytest.raises(SqlError) as caught:
        compile_expression(connection, "column 'b'", "[a]", {"a": "unicode"})
    assert caught.value.place == "In column 'b', [a]"
    assert caught.value.cause == "It would be VARCHAR[], which a dataset cannot hold."
    assert str(caught.value) == f"In column 'b', [a]\n{caught.value.unplaced()}"


def test_running_out_of_memory_is_told_apart_and_blamed_on_no_row():
    with Connection(threads=1, memory_mb=20) as connection, pytest.raises(ShortageError, match=r"(?i)memory|allocate"):
        expression = compile_expression(connection, "it", "(SELECT len(list(x)) FROM range(a) t(x))", {"a": "int64"})
        expression.evaluate(connection, {"a": pa.chunked_array([[1, 10**8]])}, 2)
