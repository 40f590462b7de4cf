from dataclasses import replace

import pytest
from sql_tables import make

from accel.datasets.rows import StoredRows


@pytest.fixture(scope="module")
def chain(warm_project):
    first = make(warm_project, {"n": [1, 2, 3]}, cuts=[2], lines=[[0, 2, 1]])
    return make(warm_project, {"N": [4.5, 5.5], "s": ["a", "b"]}, lines=[[0, 7, 2]], previous=first).dataset().chain()


def test_a_chain_s_links_have_its_columns_and_their_own_origins(chain):
    rows = StoredRows.of(chain)
    assert (rows.count, rows.types) == (5, {"n": "float64", "s": "unicode"})
    assert rows.place(4) == f"in.csv, line 9, row 2 of {chain[1]}"
    renamed = replace(rows, columns=[replace(rows.columns[1], name="t")])
    assert [[table.to_pydict() for table in link.tables()] for link in renamed.links] == [
        [{"t": [None, None]}, {"t": [None]}],
        [{"t": ["a", "b"]}],
    ]


def test_pieces_come_in_order_with_only_the_rows_that_were_asked_for(chain):
    rows, told = StoredRows.of(chain).within([(1, 4)]), []
    found = rows.map(
        lambda it: (it.first_row, list(it.values), it.table.to_pydict()), lambda *it: told.append(it[0]), needed=["s"]
    )
    assert list(found) == [
        (1, ["s"], {"n": [2.0], "s": [None]}),
        (2, ["s"], {"n": [3.0], "s": [None]}),
        (3, ["s"], {"n": [4.5], "s": ["a"]}),
    ]
    assert told == [2, 3, 4]
