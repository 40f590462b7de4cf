"""Replicating from PostgreSQL, against its own COPY to a file followed by our import of that file."""

import shlex
from functools import partial
from itertools import count

from benchmarks.commands import BenchmarkError, Command
from benchmarks.harness import Bench
from benchmarks.postgresql import Server, find_programs, postgresql_server

_MOST_ROWS = 1_000_000
_MEMORY_LIMIT = 600 << 20
_VERSIONS = count()
_TABLE = """
    CREATE TABLE {name} AS SELECT
        n::int8 AS id, timestamptz '2024-01-01 00:00Z' + n * interval '7 s' AS placed, hashint4(n) % 50000 AS customer,
        (abs(hashint4(n + 1)) % 100000 / 100.0)::numeric(12,2) AS amount, hashint4(n + 2) / 1e6::float8 AS score,
        (ARRAY['new', 'paid', 'sent', NULL])[1 + n % 4] AS state, md5(n::text) AS note, n % 3 = 0 AS gift, 0 AS v
    FROM generate_series(1, {rows}) n;
"""
_SCRIPT = """
    def main(urd):
        print('answer', urd.build({call}).dataset().shape)
"""


def measure(bench: Bench) -> None:
    if not (programs := find_programs()):
        raise BenchmarkError("PostgreSQL is not installed.")
    server, rows = bench.enter_context(postgresql_server(programs)), min(bench.rows, _MOST_ROWS)
    path = bench.folder / "orders.csv"
    bench.accel.write("build_copied.py", _SCRIPT.format(call=f"'csvimport', filename={str(path)!r}, types='auto'"))
    importing = bench.accel.ax("run", "copied")
    for name, kind in {"keyed": "a table with a key", "heap": "a table without a key"}.items():
        key = f"ALTER TABLE {name} ADD PRIMARY KEY (id);" * (name == "keyed")
        server.run(f"{_TABLE.format(name=name, rows=rows)} {key} VACUUM ANALYZE {name}")
        bench.accel.write(f"build_{name}.py", _SCRIPT.format(call=f"'replicate', url={server.url()!r}, table={name!r}"))
        copy = shlex.join([*server.psql(), "-o", str(path), "-c", f"COPY {name} TO STDOUT (FORMAT csv, HEADER)"])
        ours, renew = bench.accel.ax("run", name), partial(_rename_column, server, name)
        bench.compare(
            f"Replicate {rows:,} rows of {kind}",
            ours,
            {"COPY, then csvimport": Command(["sh", "-c", f"{copy} && {importing}"], bench.accel.folder)},
            floor=round(1 / 1.5, 2),
            goal=1,
            prepare=renew,
        )
        renew(0)
        bench.size(f"Memory: replicate {kind}", ours=bench.accel.peak_memory(ours), limit=_MEMORY_LIMIT)


def _rename_column(server: Server, table: str, round_number: int) -> None:
    """So that nothing is reused."""
    last = server.run(f"SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attname ~ '^v'")
    server.run(f"ALTER TABLE {table} RENAME {last} TO v{next(_VERSIONS)}")
