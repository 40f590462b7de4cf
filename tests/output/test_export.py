"""export, read back by other libraries."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pytest
from method_runs import dataset, synthesis

from accel.base.errors import JobError

ROWS = [(1, "a,\tb", 0.1 + 0.2, date(2024, 1, 31)), (2, "Köln", None, date(2024, 2, 1)), (3, "c", 2.5, None)]
NAMES = ["n", "text", "share", "day"]


@pytest.fixture(scope="module")
def chain(warm_project):
    first = dataset(warm_project, dict(zip(NAMES, map(list, zip(*ROWS[:2], strict=True)), strict=True)))
    return dataset(warm_project, {"n": [3], "text": ["c"], "share": [2.5]}, previous=first)


def exported(project, source, filename, **options):
    return project.urd.build("export", source=source, filename=filename, **options).filename(filename)


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.tsv.zst", "a.csv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_duckdb_reads_the_whole_chain_with_its_types(warm_project, chain, name):
    with duckdb.connect() as connection:
        found = connection.sql(f"FROM '{exported(warm_project, chain, name)}'")
        assert (found.columns, found.fetchall()) == (NAMES, ROWS)


def test_pandas_reads_a_workbook(warm_project, chain):
    frame = pd.read_excel(exported(warm_project, chain, "a.xlsx"), engine="openpyxl")
    assert frame.loc[0].to_dict() == dict(zip(NAMES, [*ROWS[0][:3], datetime(2024, 1, 31)], strict=True))
    assert list(frame["n"]) == [1, 2, 3]


def test_parquet_keeps_types_even_with_no_rows(warm_project):
    types = {"price": "decimal(6,2)", "n": "int32", "more": "json"}
    for rows in [], [(Decimal("1.50"), 1, [1])]:
        body = f"writer = job.datasetwriter(columns={types})\nfor row in {rows}: writer.write(*row)"
        frame = pl.read_parquet(exported(warm_project, synthesis(warm_project, body), "a.parquet"))
        assert (frame.height, frame.dtypes[:2]) == (len(rows), [pl.Decimal(6, 2), pl.Int32])


def test_formulas_stay_text_unless_asked(warm_project):
    source = dataset(warm_project, {"text": ["=1+1"]})
    for escapes, cell in (True, "'=1+1"), (False, "=1+1"):
        assert pl.read_csv(exported(warm_project, source, "a.csv", escape_formulas=escapes)).item() == cell


def test_a_name_that_would_mislead_is_refused(warm_project, chain):
    with pytest.raises(JobError, match=r"End it in \.csv"):
        exported(warm_project, chain, "a.xlsx.gz")
    with pytest.raises(JobError, match="Use the method export"):
        warm_project.urd.build("csvexport", source=chain, filename="a.xlsx")
