"""`archive`, against dlt's merge of an Arrow table into DuckDB. Each side times itself, to leave start-up out."""

import os
import random
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.commands import BenchmarkError, Command
from benchmarks.harness import Bench
from benchmarks.projects import install_peer
from benchmarks.report import Timing

DLT = "dlt[duckdb,parquet]==1.31.0"
_STRAGGLERS = 5
_MEMORY_LIMIT = 800e6

# On a first load the archive keeps the parts that the import wrote, so the import is timed with it.
_OURS = """
    import time, pyarrow.compute as pc

    def main(urd):
        into = urd.table({table!r})
        started = time.perf_counter()
        staged = urd.build('parquetimport', filename={filename!r})
        if into:
            started = time.perf_counter()
        urd.publish({table!r}, urd.build('archive', source=staged, into=into, keys=['id'], strategy='overwrite'))
        seconds = time.perf_counter() - started
        kept = urd.table({table!r})
        print('took', seconds, kept.shape[1], sum(pc.sum(b[0]).as_py() for b in kept.batches(None, ['count'])))
"""
_PEER = """
import os, sys, time
os.environ.update(RUNTIME__DLTHUB_TELEMETRY='false', DLT_DATA_DIR=os.path.abspath('dlt'))
import dlt, duckdb, pyarrow.parquet
name, feed = sys.argv[1], pyarrow.parquet.read_table(sys.argv[2])
pipeline = dlt.pipeline(name, destination='duckdb', dataset_name='archive')
merge = {'write_disposition': 'merge', 'primary_key': 'id'}
pipeline.run(feed.slice(0, 1), table_name='warm_up', **merge)
started = time.perf_counter()
pipeline.run(feed, table_name='events', **merge)
seconds = time.perf_counter() - started
with pipeline.sql_client() as client:
    print('took', seconds, *client.execute_sql('SELECT count(*), sum("count") FROM events')[0])
"""


def measure(bench: Bench) -> None:
    environment = Path(os.environ.get("DLT_VENV") or Path(__file__).parents[2] / ".venv-dlt").resolve()
    if not (environment / "bin" / "dlt").exists():
        install_peer([DLT], environment)
    rows = bench.rows * 5 // 2
    feed_rows = rows // 50

    def commands(table: str, ids: pa.Array, seed: int) -> tuple[Command, Command]:
        path = bench.folder / f"feed-{seed}.parquet"
        pq.write_table(_events(ids, seed), path, row_group_size=1 << 17)
        os.sync()
        bench.accel.write("build_take.py", _OURS.format(table=table, filename=str(path)))
        peer = Command([environment / "bin" / "python", "-c", _PEER, table, path], bench.folder)
        return bench.accel.ax("run", "take"), peer

    rounds = range(bench.rounds + 1)
    first_loads = (commands(f"events{number}", pa.arange(0, rows), number) for number in rounds)
    _compare(bench, f"`archive`, import and first load of {rows:,} rows", first_loads, goal=2)
    feeds = (_recent(rows + number * (feed_rows // 2), feed_rows) for number in rounds)
    merges = (commands("events0", ids, len(rounds) + number) for number, ids in enumerate(feeds))
    _compare(bench, f"`archive`, {feed_rows:,} mostly recent keys into them", merges, goal=5)
    everything, _ = commands("events0", pa.arange(rows, 0, -1), 2 * len(rounds))
    peak = bench.accel.peak_memory(everything)
    bench.size("Memory of `archive`, for a feed that changes every row", ours=peak, limit=_MEMORY_LIMIT)


def _compare(bench: Bench, work: str, rounds: Iterable[Sequence[Command]], *, goal: float) -> None:
    """The first round only warms up. Every round must leave both sides with the same rows."""
    print(f"{work} ...", file=sys.stderr)
    times = []
    for commands in rounds:
        ours, peer = (cast(list[bytes], command.answer(_report)) for command in commands)
        if not ours or ours[1:] != peer[1:]:
            raise BenchmarkError(f"{work}: the answers differ, or are missing: {ours} and {peer}.")
        times.append((float(ours[0]), float(peer[0])))
    our_time, peer_time = map(median, zip(*times[1:], strict=True))
    bench.timings.append(Timing(work, "dlt", our_time, peer_time, 2, goal))


def _report(lines: Iterable[bytes]) -> list[bytes]:
    return [word for line in lines if line.startswith(b"took ") for word in line.split()[1:]]


def _recent(known: int, rows: int) -> pa.Array:
    """In no order: half are new, a few are from anywhere, and the rest are among the newest."""
    dice, window = random.Random(known), known - 2 * rows
    ids = [*range(known, known + rows // 2), *dice.sample(range(window), _STRAGGLERS)]
    ids += dice.sample(range(window, known), rows - len(ids))
    dice.shuffle(ids)
    return pa.array(ids)


def _events(ids: pa.Array, seed: int) -> pa.Table:
    """A key's time and place are fixed. The other values change with the seed."""

    def uniform(column: int, scale: float) -> pa.Array:
        return pc.multiply(pc.random(len(ids), initializer=10 * seed + column), scale)

    status = pa.array(["automatic", "reviewed", "deleted"]).take(uniform(0, 2.1).cast(pa.int32(), safe=False))
    return pa.table(
        {
            "id": ids,
            "time": pc.add(pc.multiply(ids, 7_000_000), 1_600_000_000_000_000).cast(pa.timestamp("us")),
            "place": pc.binary_join_element_wise(pc.bit_wise_and(ids, 1023).cast(pa.string()), "km from town", " "),
            "depth": pc.round(uniform(1, 100), 2),
            "size": pc.round(uniform(2, 7), 1),
            "count": uniform(3, 200).cast(pa.int64(), safe=False),
            "status": status,
        }
    )
