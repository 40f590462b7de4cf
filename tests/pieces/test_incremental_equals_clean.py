"""A whole pipeline under random changes: it equals a clean build and plain DuckDB, and runs only what changed."""

import random
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from random_queries import KINDS, are_alike, some_lookup, some_query, some_rows
from seeds import IS_LONG_RUN, SEEDS

from accel.readers.chunks import CHUNK_BYTES

METHOD = """
    import pyarrow.compute as pc
    from accel import piecewise

    datasets = ('source',)

    @piecewise.columns(reads=['x'])
    def shifted(rows):
        return {{'x': pc.add(rows['x'], {shift})}}
"""
TYPES = dict.fromkeys(KINDS, "BIGINT") | {"k": "TEXT", "x": "DOUBLE", "m": "DECIMAL(18, 2)", "d": "DATE", "s": "TEXT"}
# Beside the random queries: one whose pieces outlast the lookup, and one that gives rows in the files' order.
DAILY = "SELECT d, name, sum(x), avg(m), min(id), max(s) FROM t LEFT JOIN l USING (k) WHERE n < g GROUP BY ALL", False
IN_ORDER = "FROM t WHERE m < 0.1", True
FILE_CHANGES = ["add", "add_late", "correct", "grow", "rename", "remove"]
OTHER_CHANGES = ["edit_lookup", "edit_options", "edit_code"]
# A batch of SQL's ends by what lies near it, so a changed piece may take its neighbours along.
BATCHES_PER_PIECE = 4


class File(NamedTuple):
    columns: list
    separator: str
    data: bytes


class Pipeline:
    """The files, options and code, and the ways in which they change."""

    def __init__(self, dice, projects):
        self.dice, self.projects, self.folder = dice, projects, projects[0].root / "input"
        self.samples, self.files, self.last_number = some_rows(dice, 500), {}, 0
        (self.folder / "rows").mkdir()
        # The first file stays, since its order of columns is the dataset's. The next has two sections.
        self._new(0, 1000)
        for rows in [150_000, *[None] * (8 if IS_LONG_RUN else 4)]:
            self.add(rows)
        self.edit_lookup()
        self.queries = [DAILY, IN_ORDER, *(self._query() for _ in range(4 if IS_LONG_RUN else 1))]
        self.edit_options()
        self.edit_code()

    def _lines(self, file, rows=None):
        rows = rows or self.dice.randrange(30_000, 50_000)

        def drawn(most):
            return pc.multiply(pc.random(rows, initializer=self.dice.getrandbits(32)), most)

        table = self.samples.take(drawn(len(self.samples)).cast(pa.int64(), safe=False))
        own = {"id": drawn(2**52).cast(pa.int64(), safe=False), "x": pc.add(table["x"], drawn(0.5))}
        sink = pa.BufferOutputStream()
        style = pyarrow.csv.WriteOptions(include_header=False, delimiter=file.separator, quoting_style="none")
        pyarrow.csv.write_csv(pa.table({name: own.get(name, table[name]) for name in file.columns}), sink, style)
        return sink.getvalue().to_pybytes()

    def _write(self, number, file):
        self.files[number] = file
        self._path(number).write_bytes(file.data)

    def _path(self, number):
        return self.folder / f"rows/{number}.csv"

    def _any(self):
        return self.dice.choice(sorted(self.files)[1:])

    def _vacant(self):
        return self.dice.choice([number for number in range(self.last_number) if number not in self.files])

    def _new(self, number, rows=None):
        columns, separator = self.dice.sample(list(KINDS), len(KINDS)), self.dice.choice(",;\t")
        file = File(columns, separator, b"")
        self._write(number, file._replace(data=f"{separator.join(columns)}\n".encode() + self._lines(file, rows)))

    def _query(self):
        """One that DuckDB accepts, and whose columns have names of their own."""
        with duckdb.connect() as plain:
            plain.register("t", self.samples)
            plain.register("l", self.lookup)
            while True:
                with suppress(duckdb.ProgrammingError):
                    query = some_query(self.dice)
                    names = plain.sql(query[0]).columns
                    if len({name.lower() for name in names}) == len(names):
                        return query

    def add(self, rows=None):
        self.last_number += 10
        self._new(self.last_number, rows)

    def add_late(self):
        self._new(self._vacant())

    def correct(self):
        """Its last row is another."""
        file = self.files[number := self._any()]
        self._write(number, file._replace(data=file.data[: file.data.rindex(b"\n", 0, -1) + 1] + self._lines(file, 1)))

    def grow(self):
        longest = max(self.files, key=lambda number: len(self.files[number].data))
        file = self.files[number := self.dice.choice([longest, longest, self._any()])]
        self._write(number, file._replace(data=file.data + self._lines(file, self.dice.randrange(1, 3000))))

    def rename(self):
        old, new = self._any(), self._vacant()
        self.files[new] = self.files.pop(old)
        self._path(old).rename(self._path(new))

    def remove(self):
        del self.files[number := self._any()]
        self._path(number).unlink()

    def edit_lookup(self):
        self.lookup = some_lookup(self.dice)
        pq.write_table(self.lookup, self.folder / "lookup.parquet")

    def edit_options(self):
        self.factor, self.where = self.dice.uniform(0.9, 1.1), f"id % 11 <> {self.dice.randrange(11)}"
        self.queries[-1] = self._query()

    def edit_code(self):
        self.shift = self.dice.random()
        for project in self.projects:
            project.method("shifted", METHOD.format(shift=self.shift))

    def pieces(self):
        """For each of the first three steps, what determines each of its pieces."""
        texts = [file.data for file in self.files.values()]
        parsed = [*map(hash, texts), *(hash(text[:CHUNK_BYTES]) for text in texts if len(text) > CHUNK_BYTES)]
        mapped = [(piece, self.factor) for piece in parsed]
        return parsed, mapped, [(piece, self.shift) for piece in mapped]

    def build(self, project, **how):
        """The first three steps, the queries, and their exports."""

        def build(method, **given):
            return project.urd.build(method, **given, **how)

        rows = build("csvimport", filename="rows/*.csv", types="auto")
        kept = build("map", source=rows, columns={"k": "nullif(k, '')", "x": f"x * {self.factor}e0"}, where=self.where)
        shifted = build("shifted", source=kept)
        inputs = {"t": shifted, "l": build("parquetimport", filename="lookup.parquet")}
        answers = [build("sql", query=text, inputs=inputs) for text, _ in self.queries]
        return [rows, kept, shifted], answers, [build("export", source=it, filename="out.parquet") for it in answers]

    def plain_answers(self):
        """DuckDB's, straight from the files."""
        with duckdb.connect() as plain:
            plain.execute(f"CREATE TABLE rows ({', '.join(f'{name} {TYPES[name]}' for name in self.files[0].columns)})")
            for number, file in sorted(self.files.items()):
                plain.execute(
                    "INSERT INTO rows BY NAME FROM read_csv(?, delim=?, columns=?, header=true, auto_detect=false)",
                    [str(self._path(number)), file.separator, {name: TYPES[name] for name in file.columns}],
                )
            changed = f"x * {self.factor}e0 + {self.shift!r}::TEXT::DOUBLE AS x"
            plain.execute(f"CREATE VIEW t AS SELECT * REPLACE ({changed}) FROM rows WHERE {self.where}")
            plain.register("l", self.lookup)
            return [plain.sql(text).to_arrow_table() for text, _ in self.queries]


def is_same_answer(ours, theirs, is_ordered):
    names = list(map(str, range(ours.num_columns)))
    # JSON is compared as text, which can be sorted.
    schema = pa.schema(zip(names, (getattr(kind, "storage_type", kind) for kind in ours.schema.types), strict=True))
    tables = [table.rename_columns(names).cast(schema) for table in (ours, theirs)]
    if ours.num_rows < 1000:
        rows = [[tuple(row.values()) for row in table.to_pylist()] for table in tables]
        return are_alike(*rows, is_ordered=is_ordered)
    # So many rows are no sums, and are exact.
    ours, theirs = (table if is_ordered else table.sort_by([(name, "ascending") for name in names]) for table in tables)
    return ours.equals(theirs)


def counts(job):
    """How many pieces ran, and how many were reused."""
    return tuple(job.store.record(job).pieces)


def is_split(job):
    return not job.dataset().manifest.details["query ran"].startswith("whole")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_changes(make_project, seed):
    dice, kept, clean = random.Random(seed), make_project("kept").furnish(), make_project("clean").furnish()
    (clean.root / "input").rmdir()
    (clean.root / "input").symlink_to(kept.root / "input")
    pipeline, changes = Pipeline(dice, [kept, clean]), dice.sample(FILE_CHANGES, 6)
    if IS_LONG_RUN:
        rounds = [[change] for change in dice.sample(changes + OTHER_CHANGES, 9)]
    else:
        rounds = [[changes[0], "edit_lookup"], [*changes[1:3], "edit_code"], [*changes[3:], "edit_options"]]
    seen, old_jobs, old_split, reuses = defaultdict(set), set(), {}, 0
    for changes in [[], *rounds]:
        for change in changes:
            getattr(pipeline, change)()
        steps, answers, exports = pipeline.build(kept)

        for job, pieces in zip(steps, pipeline.pieces(), strict=True):
            new = set(pieces) - seen[job.method]
            assert (0 if job in old_jobs else counts(job)[0]) == len(new), (changes, job.method)
            assert sum(counts(job)) == len(pieces)
            seen[job.method] |= new
        split = {query: job for query, job in zip(pipeline.queries, answers, strict=True) if is_split(job)}
        for query, job in split.items():
            others = set(changes) - {*FILE_CHANGES, *["edit_lookup"] * (query in (DAILY, IN_ORDER))}
            if query in old_split and job not in old_jobs and not others:
                assert counts(job)[0] <= BATCHES_PER_PIECE * len({*changes} & {*FILE_CHANGES}), (changes, query)
                reuses += counts(job)[1]
        old_jobs, old_split = old_jobs | {*steps, *answers}, split
        if not changes:
            continue

        clean_steps, clean_answers, clean_exports = pipeline.build(clean, force_build=True)
        for job, other in zip(steps + answers, clean_steps + clean_answers, strict=True):
            assert (job.dataset().digest, 0) == (other.dataset().digest, counts(other)[1]), (changes, job.method)
        plain = pipeline.plain_answers()
        for (text, is_ordered), job, other, theirs in zip(pipeline.queries, exports, clean_exports, plain, strict=True):
            with job.open("out.parquet", "rb") as ours, other.open("out.parquet", "rb") as clean_file:
                assert ours.read() == clean_file.read(), (changes, text)
            assert is_same_answer(pq.read_table(job.filename("out.parquet")), theirs, is_ordered), (changes, text)
    assert reuses
