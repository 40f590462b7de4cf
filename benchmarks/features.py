"""The same work on any file of orders, through each interface, with the peers that can do it too."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from benchmarks import peers
from benchmarks.boards import running_board
from benchmarks.commands import Answer, Call, Command, answer_lines, line_count, lines_in_any_order
from benchmarks.harness import Timed
from benchmarks.orders import NEEDLE
from benchmarks.projects import Project

_SQL_TYPES = "SELECT column_name, column_type FROM (DESCRIBE 'typed.parquet')"
_TOTALS = "SELECT shop, count(*), sum(amount::DECIMAL(12,2)) FROM {} GROUP BY 1"
_SCAN = "pl.scan_parquet('typed.parquet')"
_PAGE_ROWS = 50
# Reading a whole export back would be timed too, so each side shows how its last row starts.
_LAST_ID = """
def last_id(path):
    with open(path, 'rb') as file:
        file.seek(-20_000, 2)
        return max(int(start) for line in file.readlines()[1:] if (start := line.partition(b',')[0]).isdigit())
"""


@dataclass(frozen=True)
class Feature:
    name: str
    ours: Timed
    peers: Mapping[str, Timed]
    answer: Answer = answer_lines
    prepare: Callable[[int], None] = lambda round_number: None
    is_streamed: bool = True


def features(project: Project, file: Path) -> Iterator[Feature]:
    """Time each before asking for the next, since the later ones store what the earlier must not find.

    We read the tables @text and @typed. The peers read Parquet files with the same rows, which DuckDB wrote.
    """
    folder = file.parent
    as_text, typed = f"FROM read_csv('{file}', all_varchar=true)", f"FROM read_csv('{file}')"
    importing = f"'csvimport', filename={str(file)!r}"

    def import_feature(name: str, options: str, query: str, scan_options: str) -> Feature:
        others = peers.to_parquet(folder, duckdb=query, polars=f"pl.scan_csv({str(file)!r}, {scan_options})")
        return job_feature(project, name, importing + options, others, touched=file)

    yield import_feature("`csvimport`", "", as_text, "infer_schema=False")
    yield import_feature("`csvimport(types='auto')`", ", types='auto'", typed, "try_parse_dates=True")
    project.publish("text", importing)
    _store(folder, "text", as_text)
    _store(folder, "typed", typed)
    yield job_feature(project, "`normalize`", "'normalize', source=urd.table('text')", _casting(folder))
    project.publish("typed", f"{importing}, types='auto'")
    yield from _methods(project, folder)
    yield from _commands(project, folder)
    yield from _python(project, folder)
    yield from _board(project, folder)


def _store(folder: Path, name: str, query: str) -> None:
    peers.duckdb_answer(folder, f"COPY ({query}) TO '{name}.parquet'").run()


def job_feature(
    project: Project,
    name: str,
    call: str,
    others: Mapping[str, Timed],
    *,
    answer: str = "job.dataset().shape[1]",
    touched: Path | None = None,
) -> Feature:
    def start_afresh(round_number: int) -> None:
        project.collect_garbage("work")
        if touched:
            touched.touch()
        project.write(
            "build_work.py", f"{_LAST_ID}\ndef main(urd):\n job = urd.build({call})\n print('answer', {answer})"
        )

    return Feature(f"Script: {name}", project.ax("run", "work"), others, prepare=start_afresh)


def _casting(folder: Path) -> dict[str, Command]:
    """The peer is told the types, which we must choose."""
    types = peers.duckdb_rows(folder, _SQL_TYPES).answer(lambda lines: [line.decode().split() for line in lines])
    assert isinstance(types, list)
    casts = ", ".join(f'"{name}"::{kind} AS "{name}"' for name, kind in types)
    return peers.to_parquet(folder, duckdb=f"SELECT {casts} FROM 'text.parquet'")


def _methods(project: Project, folder: Path) -> Iterator[Feature]:
    source = "source=urd.table('typed')"
    for name, options, query, frame in (
        (
            "map",
            f"{source}, columns={{'net': 'amount * 0.8'}}",
            "SELECT *, amount * 0.8 AS net FROM 'typed.parquet'",
            f"{_SCAN}.with_columns(net=pl.col('amount') * 0.8)",
        ),
        (
            "control",
            f"{source}, rules=[{{'check': 'amount > 0.5', 'action': 'exclude'}}]",
            "FROM 'typed.parquet' WHERE amount > 0.5",
            f"{_SCAN}.filter(pl.col('amount') > 0.5)",
        ),
        (
            "sql",
            f"inputs={{'orders': urd.table('typed')}}, query={_TOTALS.format('orders')!r}",
            _TOTALS.format("'typed.parquet'"),
            f"{_SCAN}.group_by('shop').agg(pl.len(), pl.col('amount').cast(pl.Decimal(12, 2)).sum())",
        ),
        (
            "dataset_sort",
            f"{source}, sort_columns=['amount', 'id']",
            "FROM 'typed.parquet' ORDER BY amount, id",
            f"{_SCAN}.sort('amount', 'id')",
        ),
    ):
        yield job_feature(
            project, f"`{name}`", f"{name!r}, {options}", peers.to_parquet(folder, duckdb=query, polars=frame)
        )

    by_hash = "SELECT *, hash(shop) % 2 AS slice FROM 'typed.parquet'"
    partition = peers.duckdb_answer(
        folder, f"COPY ({by_hash}) TO 'slices' (FORMAT parquet, PARTITION_BY slice, OVERWRITE)"
    )
    yield job_feature(
        project, "`dataset_hashpart`", f"'dataset_hashpart', {source}, hashlabel='shop'", {"DuckDB": partition}
    )

    show = f"{_LAST_ID}\nprint('answer', last_id('out.csv'))"
    exports = {
        "DuckDB": peers.with_duckdb(folder, f"""sql("COPY (FROM 'typed.parquet') TO 'out.csv'")\n{show}"""),
        "Polars": peers.with_polars(folder, f"{_SCAN}.sink_csv('out.csv')\n{show}"),
    }
    yield job_feature(
        project, "`csvexport`", f"'csvexport', {source}", exports, answer="last_id(job.filename('result.csv'))"
    )


def _commands(project: Project, folder: Path) -> Iterator[Feature]:
    def printing(query: str, frame: str) -> dict[str, Command]:
        copy = f"COPY ({query}) TO '/dev/stdout' (DELIMITER '\t', HEADER false)"
        return {
            "DuckDB": peers.with_duckdb(folder, f"sql({copy!r})"),
            "Polars": peers.with_polars(
                folder, f"{frame}.sink_csv(sys.stdout.buffer, separator='\\t', include_header=False)"
            ),
        }

    yield Feature("Command: `ax cat`", project.ax("cat", "@typed"), printing("FROM 'typed.parquet'", _SCAN), line_count)
    found = printing(
        f"FROM 'typed.parquet' WHERE contains(note, '{NEEDLE}')",
        f"{_SCAN}.filter(pl.col('note').str.contains('{NEEDLE}', literal=True))",
    )
    yield Feature("Command: `ax grep`", project.ax("grep", "-g", "note", NEEDLE, "@typed"), found, line_count)
    totals = {"DuckDB": peers.duckdb_rows(folder, _TOTALS.format("'typed.parquet'"))}
    yield Feature("Command: `ax sql`", project.ax("sql", _TOTALS.format('"@typed"')), totals, lines_in_any_order)
    counts = {"DuckDB": peers.duckdb_rows(folder, "SELECT shop, count(*) FROM 'typed.parquet' GROUP BY 1 ORDER BY 2")}
    yield Feature("Command: `ax hist`", project.ax("hist", "-m", "1000", "@typed", "shop"), counts, lines_in_any_order)
    yield _difference(project, folder)


def _difference(project: Project, folder: Path) -> Feature:
    changed = "CASE WHEN id % 100 = 0 THEN amount + 1 ELSE amount END"
    project.publish("changed", f"'map', source=urd.table('typed'), columns={{'amount': {changed!r}}}")
    _store(folder, "changed", f"SELECT * REPLACE ({changed} AS amount) FROM 'typed.parquet'")
    query = "SELECT count(*) FROM 'typed.parquet' a JOIN 'changed.parquet' b USING (id) WHERE a IS DISTINCT FROM b"
    return Feature(
        "Command: `ax diff --key`",
        project.ax("diff", "@typed", "@changed", "--key", "id", exit_code=1),
        {"DuckDB": peers.with_duckdb(folder, f"print(format(sql({query!r}).fetchone()[0], ','), 'rows changed:')")},
        lambda lines: [line for line in lines if line.endswith(b"rows changed:\n")],
    )


def _python(project: Project, folder: Path) -> Iterator[Feature]:
    def ours(code: str) -> Command:
        return peers.python(project.folder, f"import accel\norders = accel.open_dataset('@typed')\n{code}")

    arrow = "import pyarrow.parquet as pq\n"
    whole = {
        "pyarrow": peers.python(folder, arrow + "print('answer', pq.ParquetFile('typed.parquet').read().shape)"),
        "Polars": peers.with_polars(folder, "print('answer', pl.read_parquet('typed.parquet').shape)"),
    }
    yield Feature("Python: `to_arrow`", ours("print('answer', orders.to_arrow().shape)"), whole, is_streamed=False)
    loop = "print('answer', sum(number + len(shop) for number, shop in {}))"
    rows = {
        "DuckDB": peers.with_duckdb(
            folder,
            """import itertools\ncursor = sql("SELECT id, shop FROM 'typed.parquet'")\n"""
            + loop.format("itertools.chain.from_iterable(iter(lambda: cursor.fetchmany(10_000), []))"),
        ),
        "Polars": peers.with_polars(folder, loop.format(f"{_SCAN}.select('id', 'shop').collect().iter_rows()")),
    }
    yield Feature("Python: `iterate`", ours(loop.format("orders.iterate(None, ['id', 'shop'])")), rows)


def _board(project: Project, folder: Path) -> Iterator[Feature]:
    """The peer is a DuckDB that is open already, as the board is. It fetches a page's rows, and draws nothing."""
    job = project.ax("job", "--just-path", "@typed").answer(lambda lines: Path(next(iter(lines)).decode().strip()).name)
    orders = f"'{folder / 'typed.parquet'}'"
    with running_board(project) as board, duckdb.connect(config=dict(peers.DUCKDB_SETTINGS)) as connection:
        board.page("")

        def first_id_on_page(query: str) -> list[bytes]:
            body = board.page(f"job/{job}/rows?{query}").partition("<tbody")[2]
            return [b"answer " + re.findall(r"<td[^>]*>([\d,]+)</td>", body)[0].replace(",", "").encode()]

        def first_id(clause: str) -> list[bytes]:
            return [b"answer %d" % connection.execute(f"FROM {orders} {clause} LIMIT {_PAGE_ROWS}").fetchall()[0][0]]

        for name, query, clause in (
            ("the first page", "", ""),
            ("searched", f"search={NEEDLE}", f"WHERE contains(note, '{NEEDLE}')"),
            ("sorted", "sort=amount&descending=1", "ORDER BY amount DESC, id"),
        ):
            peer = Call(partial(first_id, clause))
            yield Feature(f"Board: {name}", Call(partial(first_id_on_page, query)), {"DuckDB": peer})
