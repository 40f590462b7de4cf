from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from accel.intake.rules import without_braces
from accel.intake.steps.recognising import line_query
from accel.sql.connection import Connection, SqlError
from accel.sql.expressions import RowFailure, compile_expression
from accel.sql.postgres import translated_expression


@pytest.fixture(scope="module")
def connection():
    with Connection(threads=1) as connection:
        yield connection


def value(connection, sql):
    return connection.rows(f"SELECT {translated_expression(connection, sql)}")[0][0]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("(1999*0.89)::float", 1779.11),
        ("1.23456::numeric", Decimal("1.23456")),
        ("round((1::float / 3)::numeric, 2)", Decimal("0.33")),
        ("7/2", 3),
        ("-7/2", -3),
        ("7.0/2", 3.5),
        ("7::float/2", 3.5),
        ("' -12 '::int", -12),
        ("(1250*0.89)::int", 1113),
        ("try('1.5'::int)", None),
        ("try_cast('1.5' AS bigint)", None),
        ("substr('hello', -1, 3)", "h"),
        ("substr('hello', 0)", "hello"),
        ("substr('hello', 1 + 1, 2)", "el"),
        ("substring('a (b)' from '\\((.*)\\)')", "b"),
        ("substring('a' from '[0-9]')", None),
        ("trim(' \xa0a ') || btrim('xbx', 'x')", "\xa0ab"),
        ("(SELECT x FROM (VALUES (1), (NULL)) t(x) ORDER BY x DESC LIMIT 1)", None),
        ("((SELECT x FROM (VALUES (1), (3), (2)) t(x) ORDER BY x DESC LIMIT 2) OFFSET 1) * 10", 20),
        ("((SELECT x FROM (VALUES (1), (3), (2)) t(x) ORDER BY x DESC LIMIT 2) ORDER BY x LIMIT 1)", 2),
        ("(SELECT count(*) FROM ((SELECT x / 1 FROM range(9) t(x) ORDER BY x LIMIT 2) OFFSET 1))", 1),
        ("'a cat' ~ '\\ycat\\y'", True),
        ("'a_b' LIKE 'a\\_b' AND 'axb' NOT LIKE 'a\\_b' AND 'A_' ILIKE 'a\\_'", True),
        ("'hello'::varchar(2)", "he"),
        ("initcap('jean-LUC élan')", "Jean-Luc Élan"),
        ("to_date('05/03/2024', 'DD/MM/YYYY')", date(2024, 3, 5)),
        ("to_char(date '2024-03-05', 'YYYYMM')", "202403"),
        ("CASE WHEN 1/1 = 1 THEN 'it''s' ELSE '' END -- note", "it's"),
    ],
)
def test_sql_means_what_it_does_in_postgresql(connection, sql, expected):
    assert value(connection, sql) == expected


@pytest.mark.parametrize(
    "sql", ["1/0", "1.0/0", "'1.5'::int", "'1e3'::bigint", "'05-03-24'::date", "'0.12345678901'::numeric"]
)
def test_what_would_be_misread_is_refused(connection, sql):
    with pytest.raises(SqlError):
        value(connection, sql)


def test_braces_in_text_stay():
    assert (
        without_braces(r"{v_a} ~ '\d{4}\p{L}' || {pk:mapping_m_t_ok}", "m", ["t"])
        == r""""v_a" ~ '\d{4}\p{L}' || "pk:t""" + '"'
    )


@pytest.mark.parametrize(
    ("rest", "lines"),
    [
        ("WHERE id_source LIKE 'a%' AND NOT EXISTS (SELECT 1 FROM alias_table WHERE id_ligne=2 AND ligne = '')", 3),
        ("WHERE id_ligne = 0 OR ligne = 'x'", None),
        ("HAVING count(*) > 5", None),
        ("a WHERE EXISTS (SELECT 1 FROM alias_table WHERE id_ligne = 0 AND a.ligne = 'x')", None),
        ("a JOIN alias_table b USING (ligne) WHERE a.id_ligne = 0", None),
        ("OFFSET 5", None),
    ],
)
def test_a_file_is_read_only_as_far_as_can_matter(connection, rest, lines):
    assert line_query(connection, f"SELECT 1 FROM alias_table {rest}", validity=False).lines == lines


@pytest.mark.parametrize(
    ("sql", "good", "bad", "problem"),
    [
        ("x::int", "12.0", "1.5", "is not a whole number"),
        ("x::bigint", " -7", "1_000", "is not a whole number"),
        ("x::date", "2024-03-05", "05-03-24", "starts with its year"),
        ("x::timestamp", "2024-03-05 10:00:00+00:00", "2024-03-05T10:00:00.5+00:30", "would lose its time zone"),
        ("x::decimal", "1.2340", "1.23456", "more than 3 decimals"),
    ],
)
def test_a_cast_that_would_lose_something_fails_in_duckdb_s_dialect_too(connection, sql, good, bad, problem):
    def evaluated(sql):
        expression = compile_expression(connection, "it", sql, {"x": "unicode"})
        return expression.evaluate(connection, {"x": pa.chunked_array([[good, None, bad]])}, 3).to_pylist()

    with pytest.raises(RowFailure, match=problem) as caught:
        evaluated(sql)
    assert caught.value.row == 2
    assert evaluated(f"try_cast(x AS {sql[3:]})")[2] is None
    assert evaluated(f"try({sql})") == [connection.rows(f"SELECT {sql} FROM (SELECT '{good}' AS x)")[0][0], None, None]
