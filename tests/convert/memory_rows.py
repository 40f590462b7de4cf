"""Rows and parts that need no job."""

from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq

from accel.datasets.origins import LineRun, Origin
from accel.datasets.parts import write_part
from accel.datasets.types import arrow_type
from accel.identity.hashing import hash_bytes


def stream(tables):
    """As if from a file with a header."""

    def each(consume, progress=None):
        return (consume(SimpleNamespace(table=table)) for table in tables)

    types = dict.fromkeys(tables[0].column_names, "unicode")
    return SimpleNamespace(types=types, origin=Origin("f.csv", [LineRun(0, 2)]), map=each)


class Parts(dict):
    def write(self, table):
        def stage(data):
            self[digest := hash_bytes(data)] = pa.BufferReader(data)
            return digest

        return write_part(table, stage)

    def read(self, columns):
        found = {column.name: [] for column in columns}
        for column in columns:
            for run in column.runs:
                stored = pq.ParquetFile(self[run.part]).read()[run.field] if run.part else pa.nulls(run.rows)
                if stored.type == pa.int64() and column.type.startswith("decimal"):
                    stored = stored.cast(pa.decimal128(38, 0))
                found[column.name] += stored.cast(arrow_type(column.type), safe=False).to_pylist()
        return found
