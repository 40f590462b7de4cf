"""Datasets of exact shapes for the SQL tests, built as real jobs."""

import hashlib

import pyarrow as pa

from accel.datasets.combining import concatenated
from accel.datasets.reading import blocks

METHOD = """
    import pyarrow as pa
    from accel.datasets.manifest import Manifest
    from accel.datasets.parts import columns_over
    from accel.datasets.types import type_name

    options = {'filename': str, 'cuts': [int], 'lines': list}
    datasets = ('previous', 'parent')

    def synthesis(job):
        with job.open_input(options.filename, 'rb') as file:
            table = pa.ipc.open_stream(file.read()).read_all()
        edges = [0, *options.cuts, table.num_rows]
        parts = [job.write_part(table[start:stop]) for start, stop in zip(edges, edges[1:]) if stop > start]
        columns = columns_over(parts, {field.name: type_name(field.type) for field in table.schema})
        lent = datasets.parent.manifest.columns if datasets.parent else []
        lines = options.lines or ()
        manifest = Manifest(columns=[*lent, *columns], rows=table.num_rows, filename='in.csv', lines=lines)
        job.add_dataset(manifest, previous=datasets.previous)
"""


def make(project, columns, **options):
    """`cuts` are the rows where a new part starts. A `parent` lends its columns."""
    if not (project.root / "methods/a_sql_table.py").exists():
        project.method("sql_table", METHOD)
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    data = sink.getvalue().to_pybytes()
    filename = f"{hashlib.sha256(data).hexdigest()}.arrow"
    if not (project.root / "input" / filename).exists():
        project.write(f"input/{filename}", data)
    return project.urd.build("sql_table", filename=filename, **options)


def read(job, name="default"):
    """The chain's values by column, read without DuckDB."""
    columns = concatenated(job.dataset(name).chain())
    tables = [block.read() for block in blocks(job.store, columns, 0, columns[0].rows)]
    return pa.concat_tables(tables).to_pydict() if tables else {column.name: [] for column in columns}


def types(job):
    return {name: column.type for name, column in job.dataset().columns.items()}
