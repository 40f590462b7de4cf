"""Datasets made of Arrow tables, as sources for the standard methods."""

import pyarrow as pa
import pytest

from accel.base.errors import JobError

_METHOD = """
    import pyarrow as pa
    from accel.datasets.manifest import Manifest
    from accel.datasets.parts import columns_over
    from accel.datasets.types import type_name

    options = {'data': '', 'types': {}}
    datasets = ('previous',)

    def synthesis(job):
        table = pa.ipc.open_stream(bytes.fromhex(options.data)).read_all()
        types = {field.name: type_name(field.type) for field in table.schema} | options.types
        parts = [job.write_part(pa.table(batch)) for batch in table.to_batches()]
        job.add_dataset(Manifest(columns=columns_over(parts, types), rows=len(table)), previous=datasets.previous)
"""


class Maker:
    def __init__(self, project):
        project.method("from_arrow", _METHOD)
        self.project = project
        self.build = project.urd.build

    def __call__(self, columns, previous=None, *, types=None, part_rows=None):
        table = pa.table(columns)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table, max_chunksize=part_rows)
        return self.build("from_arrow", data=sink.getvalue().to_pybytes().hex(), types=types or {}, previous=previous)

    def failure(self, method, **arguments):
        with pytest.raises(JobError) as caught:
            self.build(method, **arguments)
        assert "Traceback" not in str(caught.value)
        return str(caught.value)


def values(job, name="default"):
    return job.dataset(name).to_arrow().to_pydict()
