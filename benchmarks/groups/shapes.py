"""Each feature through each interface, on files of other shapes than the taxi file."""

from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import pyarrow as pa

from benchmarks import peers
from benchmarks.commands import Call
from benchmarks.features import Feature, features, job_feature
from benchmarks.groups.intake import SCRIPT
from benchmarks.harness import Bench
from benchmarks.orders import SHAPES, Shape
from benchmarks.projects import Project, accel_project

_RULES = """
[models.m.order]
net = "float"
{fields}

[norms.ORDERS]
model = "m"
validity = "SELECT '2020-06-01'"
match = "SELECT 1 FROM alias_table WHERE id_source LIKE '%orders%'"

[[norms.ORDERS.rulesets]]
filter = "{{v_amount}}::float > 0.5"

[norms.ORDERS.rulesets.map]
net = "{{v_amount}}::float * 0.8"
{mapping}
"""

_FLOORS = {("Script: `csvimport(types='auto')`", "500 columns"): 0.7}


def measure(bench: Bench) -> None:
    for number, shape in enumerate(SHAPES):
        (folder := bench.folder / f"shape-{number}").mkdir()
        with accel_project(folder / "accel") as project:
            for it in _features(project, shape, folder, max(round(bench.rows * shape.share), 1000)):
                floor = _FLOORS.get((it.name, shape.name), 0)
                bench.compare(
                    it.name, it.ours, it.peers, input=shape.name, floor=floor, answer=it.answer, prepare=it.prepare
                )


def _features(project: Project, shape: Shape, folder: Path, rows: int) -> Iterator[Feature]:
    file, seeds = shape.write(folder, rows), count(2)

    def other_rows(round_number: int) -> None:
        # Tables keep what loads and intake made, so the same file would be no work.
        shape.write(folder, rows, seed=next(seeds))

    for it in features(project, file):
        yield it
        # Once it is imported, the rows are those of any plain file.
        if shape.suffix != ".csv" and "types='auto'" in it.name:
            break
    else:
        yield _archive(project, folder)
    yield _load(project, file, other_rows)
    yield _intake(project, file, next(shape.tables(1)), other_rows)


def _archive(project: Project, folder: Path) -> Feature:
    """A whole snapshot, in which one row in 100 has changed. The peers keep no timestamps, and count no changes."""
    project.publish("kept", "'archive', source=urd.table('typed'), keys=['id']")
    merges = peers.to_parquet(
        folder,
        duckdb="FROM 'changed.parquet' UNION ALL FROM 'typed.parquet' ANTI JOIN 'changed.parquet' USING (id)",
        polars="new = pl.scan_parquet('changed.parquet')\n"
        "pl.concat([new, pl.scan_parquet('typed.parquet').join(new, on='id', how='anti')])",
    )
    call = "'archive', source=urd.table('changed'), into=urd.table('kept'), keys=['id']"
    return job_feature(project, "`archive`", call, merges)


def _load(project: Project, file: Path, prepare: Callable[[int], None]) -> Feature:
    tables = (f"loaded{number}" for number in count())

    def load() -> Iterator[bytes]:
        project.ax("module", "run", "csv-import", "--table", table := next(tables), f"file={file}").run()
        yield b"answer %d" % project.rows_in(table)

    others = peers.to_parquet(
        file.parent, duckdb=f"FROM '{file}'", polars=f"pl.scan_csv('{file}', try_parse_dates=True)"
    )
    return Feature("Command: `csv-import`", Call(load), others, prepare=prepare)


def _intake(project: Project, file: Path, sample: pa.Table, prepare: Callable[[int], None]) -> Feature:
    """It filters the rows, maps every column and computes one more."""
    columns = sample.column_names
    fields = "\n".join(f'c{number} = "text"' for number in range(len(columns)))
    mapping = "\n".join(f'c{number} = "{{v_{name}}}"' for number, name in enumerate(columns))
    project.write_rules(_RULES.format(fields=fields, mapping=mapping))
    project.write("build_intake.py", SCRIPT.format(name="orders", pattern=str(file), table="order"))
    # On several threads, DuckDB can take a line break within quotes for the end of a row.
    parallel = not any("\n" in str(cell) for cell in sample.to_pylist()[0].values())
    rows = f"read_csv('{file}', all_varchar=true, parallel={parallel})"
    others = peers.to_parquet(
        file.parent,
        duckdb=f"SELECT amount::DOUBLE * 0.8, * FROM {rows} WHERE amount::DOUBLE > 0.5",
        polars="amount = pl.col('amount').cast(float)\n"
        f"pl.scan_csv('{file}', infer_schema=False).filter(amount > 0.5).with_columns(net=amount * 0.8)",
    )
    return Feature("Script: intake", project.ax("run", "intake"), others, prepare=prepare)
