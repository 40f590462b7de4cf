"""Writing datasets from methods."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from method_runs import build, dataset, failure, synthesis

from accel.base.errors import JobError
from accel.datasets.parts import write_part
from accel.identity.hashing import hash_bytes
from accel.runtime import sinks

VALUES = {
    "unicode": ["", "å\n"],
    "ascii": ["a", "b"],
    "bytes": [b"\xff", b""],
    "bool": [True, False],
    "int32": [-(2**31), 2**31 - 1],
    "int64": [-(2**63), 2**63 - 1],
    "float32": [0.5, 3.0],
    "float64": [0.1, 1e300],
    "number": [2**62, 3],
    "decimal(12,2)": [Decimal("-0.05"), Decimal("12.00")],
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "time": [time(0), time(23, 59, 59, 5)],
    "datetime": [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)],
    "datetimetz": [datetime(1969, 1, 1, 0, 0, 0, 7, tzinfo=UTC), datetime(2024, 6, 1, tzinfo=UTC)],
    "json": [{"a": [1, None]}, "text"],
    "pickle": [{1, 2}, (1, b"x")],
}


@pytest.mark.parametrize("nulls", [False, True])
def test_every_type_comes_back_as_it_was_written_by_row_or_copied_by_batch(warm_project, nulls):
    columns = {kind: (values + [None] * nulls) * 300 for kind, values in VALUES.items()}
    literal = repr(VALUES).replace("datetime.timezone.utc", "UTC").replace("datetime.", "")
    body = f"""
        values = {literal}
        writer = job.datasetwriter(columns={{kind: (kind, {nulls}) for kind in values}})
        for row in zip(*((column + [None] * {nulls}) * 300 for column in values.values())):
            writer.write(*row)
    """
    written = synthesis(warm_project, body).dataset()
    for kind, values in columns.items():
        by_slice = [*written.iterate(0, kind), *written.iterate(1, kind)]
        assert repr(by_slice) == repr(values)
    copy = "job.datasetwriter(columns=datasets.source.columns).write_batch(datasets.source.to_arrow())"
    assert synthesis(warm_project, copy, source=written).dataset().digest == written.digest


@pytest.mark.parametrize(
    ("kind", "good", "bad", "reason"),
    [
        ("int64", "1", "2.0", "2.0 is of type float"),
        ("int64", "1", "True", "True is of type bool"),
        ("int64", "1", "None", "None is not allowed"),
        ("int32", "1", "2**31", "does not fit in int32"),
        ("float64", "1", "2**53 + 1", "does not fit in float64"),
        ("float64", "1.5", "'1.5'", "of type str"),
        ("float32", "1.5", "1e39", "does not fit in float32"),
        ("number", "1", "10**30 + 1", "does not fit in number"),
        ("number", "0.5", "2**60 + 1", "too long for a float"),
        ("decimal(4,1)", "1", "Decimal('0.25')", "does not fit"),
        ("bool", "True", "2", "of type int"),
        ("unicode", "'a'", "b'a'", "of type bytes"),
        ("unicode", "'a'", "'\\ud800'", "does not fit"),
        ("ascii", "'a'", "'å'", "does not fit in ascii"),
        ("bytes", "b'a'", "'a'", "of type str"),
        ("date", "date.min", "datetime.min", "of type datetime"),
        ("datetime", "datetime.min", "datetime.now(UTC)", "has a time zone"),
        ("datetimetz", "datetime.now(UTC)", "datetime.min", "has no time zone"),
        ("json", "1", "{1}", "cannot be stored as json"),
        ("parsed:int64", "'1'", "'x'", "cannot be read as int64"),
    ],
)
def test_a_bad_value_names_its_column_and_row(warm_project, kind, good, bad, reason):
    code = f"""
        def prepare(job):
            return job.datasetwriter(columns={{'n': 'int64', 'v': '{kind}'}})
        def analysis(sliceno, prepare_res):
            for n in range(300):
                prepare_res.write(n, {bad} if (sliceno, n) == (1, 205) else {good})
    """
    message = failure(build, warm_project, code)
    assert "column 'v', row 205 of slice 1: " in message and reason in message


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("w.write(1, 'a'); w.write(1)", "column 'b', row 1: 1 value came"),
        ("w.write(1, 'a', 2)", "row 0: 3 values came"),
        ("job.datasetwriter(name='x', columns={'c': 'bool'}).write(True, True)", "row 0: 2 values came"),
        ("w.write(1, 'a'); w.write_dict({'a': 1, 'B': ''})", "column 'b', row 1: its value is missing. Did you mean"),
        ("w.write_batch({'a': [1]})", "column 'b', row 0: its value is missing"),
        ("w.write_batch({'a': [1], 'b': [''], 'c': [1]})", "column 'c', row 0: the writer has no such column"),
        (
            "w.write(1, ''); w.write_batch({'a': pa.array([1, None]), 'b': ['', '']})",
            "column 'a', row 2: None is not allowed",
        ),
        ("w.write_batch(pa.table({'a': [1.0], 'b': ['']}))", "column 'a', row 0: 1.0 is of type float"),
        ("w.write_batch(pa.table({'a': [1, 2**40], 'b': ['', '']}))", "column 'a', row 1: 1099511627776 does not fit"),
        ("job.datasetwriter(name='x').write_batch({'t': pa.array([0, 1], 'timestamp[ns]')})", "column 't', row 1"),
        ("w.write_batch({'a': [1, 'x'], 'b': ['', '']})", "column 'a', row 1: 'x' is of type str"),
        ("w.write_batch({'a': [1, 2], 'b': ['']})", "column 'b', row 1: its value is missing"),
        ("w.write('x', '')\ntry: w.finish()\nexcept Exception: pass", "column 'a', row 0"),
        ("write = w.write; w.finish(); write(1, '')", "is finished"),
        ("w.write(1, ''); w.add('c', 'bool')", "cannot get the column 'c' now"),
        ("w.set_slice(0); w.write(1, '')", "has not been written in slice 1"),
        ("w.set_slice(0); w.get_split_write()", "Use one style"),
        ("w.write(1, ''); w.set_slice(0)", "Use one style"),
        ("w.add('c', 'int46')", "Did you mean 'int64'?"),
        ("w.add('c', 'int64', default='x')", "Column 'c': the default 'x' is of type str"),
        ("job.datasetwriter()", "already has a dataset 'default'"),
        ("return w", "Return writer.finish()"),
        ("datasets.source.iterate(None)", "This input was not given"),
    ],
)
def test_misuse_of_a_writer_fails_the_job(warm_project, statements, message):
    body = f"w = job.datasetwriter(columns={{'a': 'int32', 'b': 'unicode'}})\n{statements}"
    assert message in failure(synthesis, warm_project, body)


def test_defaults_parsing_numbers_and_captured_values(warm_project):
    body = """
        import numpy
        w = job.datasetwriter(columns={'whole': 'number', 'mixed': 'number', 'state': 'json'})
        w.add('count', 'parsed:int32', default=-1)
        w.add('maybe', 'float64', default=None)
        state = []
        for row in (1, 1, '7', numpy.int64(2)), (2.0, 0.5, 'x', 'x'), (3, 10**20, None, None):
            state.append(row[0])
            w.write_list([*row[:2], state, *row[2:]])
    """
    written = synthesis(warm_project, body).dataset()
    assert repr(list(written.iterate(None))) == repr(
        [(1, 1.0, [1], 7, 2.0), (2, 0.5, [1, 2.0], -1, None), (3, 1e20, [1, 2.0, 3], -1, None)]
    )
    assert [column.type for column in written.columns.values()] == ["int64", "float64", "json", "int32", "float64"]


def test_a_number_column_is_whole_until_any_part_has_a_fraction(warm_project):
    body = """
        w = job.datasetwriter(columns={{'n': 'number'}})
        for sliceno, value in enumerate([1e18, {}]):
            w.set_slice(sliceno)
            w.write(value)
    """
    for second, expected in (2, [10**18, 2]), (0.5, [1e18, 0.5]):
        assert repr(list(synthesis(warm_project, body.format(second)).dataset().iterate(None, "n"))) == repr(expected)


def test_a_data_frame_is_written_in_one_call(warm_project):
    body = """
        import polars
        kinds = polars.Series(['b', None], dtype=polars.Categorical)
        job.datasetwriter().write_batch(polars.DataFrame({'kind': kinds, 'text': ['x', 'y']}))
    """
    assert list(synthesis(warm_project, body).dataset().iterate(None)) == [("b", "x"), (None, "y")]


def test_rows_from_all_three_stages_land_in_their_slices(warm_project):
    code = """
        from accel.dataset import DatasetWriter
        def prepare(job):
            writer = DatasetWriter(columns={'n': 'number'})
            writer.set_slice(1)
            writer.write(1)
            job.datasetwriter(name='inferred')
            job.datasetwriter(name='dropped', columns={'n': 'int64'}).discard()
            return writer.write
        def analysis(sliceno, prepare_res):
            prepare_res(10 + sliceno / 2)
            if sliceno:
                DatasetWriter(name='inferred').write_batch(pa.record_batch({'text': ['a', None]}))
        def synthesis(prepare_res):
            prepare_res(3)
    """
    job = build(warm_project, code)
    assert repr([list(job.dataset().iterate(sliceno, "n")) for sliceno in (0, 1)]) == "[[10.0], [1.0, 10.5, 3.0]]"
    assert [own.name for own in job.datasets] == ["default", "inferred"]
    assert job.dataset("inferred").lines == [0, 2]


def test_the_same_rows_give_the_same_parts_whatever_the_batching(warm_project):
    styles = [
        "for row in zip(*table.to_pydict().values()): w.write(*row)",
        "w.write_batch(table)",
        "for batch in table.to_batches(7001): w.write_batch(batch)",
    ]
    start = """w = job.datasetwriter(columns={'n': 'number', 'text': 'unicode'})
table = pa.table({'n': pa.arange(0, 100_000), 'text': ['x' * (n % 200) for n in range(100_000)]})
"""
    made = [synthesis(warm_project, start + style).dataset() for style in styles]
    assert len({own.digest for own in made}) == 1
    assert len(made[0].manifest.parts) == 2


def test_rows_past_the_memory_budget_wait_on_disk_and_give_the_same_parts(tmp_path, monkeypatch):
    def parts():
        pool = sinks.PartPool(lambda table: write_part(table, hash_bytes), lambda: str(tmp_path), 1)
        sink, held = sinks.Sink(pool), []
        for start in range(0, 400_000, 50_000):
            sink.add(pa.table({"n": pa.arange(start, start + 50_000)}))
            held.append(pool.held_bytes)
        written = sink.close()
        pool.close()
        return written, max(held)

    in_memory, most = parts()
    monkeypatch.setattr(sinks, "_MOST_HELD_BYTES", 1000)
    assert most > 1000 and parts() == (in_memory, 0)
    assert in_memory.rows == 400_000 and not list(tmp_path.iterdir())


def test_the_ways_of_partitioning_agree(warm_project):
    in_slices = """
        def prepare(job):
            return job.datasetwriter(columns={{'k': 'unicode'}}, hashlabel='k')
        def analysis(prepare_res):
            {}
            for k in map(str, range(100)):
                if {}: prepare_res.write(k)
    """
    split = dataset(warm_project, {"k": list(map(str, range(100)))}, hashlabel="k")
    checked = build(warm_project, in_slices.format("", "prepare_res.hashcheck(k)")).dataset()
    discarded = build(warm_project, in_slices.format("prepare_res.enable_hash_discard()", "True")).dataset()
    assert split.digest == checked.digest == discarded.digest
    assert sum(split.lines) == 100 and min(split.lines) > 30
    message = failure(build, warm_project, in_slices.format("", "True"))
    assert "column 'k', row " in message and "belongs in slice" in message


APPEND = """
    def prepare(job):
        previous, writers = datasets.previous, []
        links = datasets.source.chain(stop_ds={datasets.previous: 'source'})
        for link in links:
            name = 'default' if link == links[-1] else str(len(writers))
            previous = job.datasetwriter(columns={'twice': 'int64'}, parent=link, previous=previous, name=name)
            writers.append((link, previous))
        return writers
    def analysis(sliceno, prepare_res):
        for link, writer in prepare_res:
            for n in link.iterate(sliceno, 'n'):
                writer.write(2 * n)
"""


def test_appending_to_a_chain_writes_one_column_of_the_new_links(warm_project):
    first = dataset(warm_project, {"n": [1, 2, 3]}, filename="first.csv")
    done = build(warm_project, APPEND, source=first)
    third = dataset(warm_project, {"n": [5]}, previous=dataset(warm_project, {"n": [4]}, previous=first))
    job = build(warm_project, APPEND, source=third, previous=done)
    assert list(job.dataset().iterate_chain(None)) == [(n, 2 * n) for n in range(1, 6)]
    assert [own.parent for own in job.datasets] == third.chain()[1:]
    assert done.dataset().filename == "first.csv"
    assert done.dataset().columns["n"] == first.columns["n"]


def test_an_append_is_reused_when_its_inputs_are_rebuilt_alike(warm_project):
    def chain(caption):
        make = f"'{caption}'; job.datasetwriter(previous=datasets.previous).write_batch({{'n': [77, 78]}})"
        first = synthesis(warm_project, make)
        second = synthesis(warm_project, make, previous=first)
        return second, build(warm_project, APPEND, source=second, previous=build(warm_project, APPEND, source=first))

    (source, job), (other_source, other_job) = chain("one"), chain("other")
    assert source != other_source and job == other_job


def test_a_parent_sets_the_row_count_and_lends_its_columns(warm_project):
    source = dataset(warm_project, {"k": [1, 2, 3, 4], "old": list("abcd"), "gone": [0] * 4}, hashlabel="k")
    start = "w = job.datasetwriter(parent=datasets.source, columns={'gone': None, 'old': 'int64'})\n"
    job = synthesis(warm_project, start + "for k in datasets.source.iterate(None, 'k'): w.write(-k)", source=source)
    assert sorted(job.dataset().iterate(None, hashlabel="k")) == [(k, -k) for k in (1, 2, 3, 4)]
    message = failure(synthesis, warm_project, start + "w.write(1)", source=source)
    assert "column 'old', row 1: 1 rows were written, but the parent" in message
    rekey = "job.datasetwriter(parent=datasets.source).write_batch({'k': [1] * 4})"
    assert "cannot be the hashlabel" in failure(synthesis, warm_project, rekey, source=source)
    too_many = APPEND.replace("writer.write(2 * n)", "writer.write(n); writer.write(n)").replace("'n'", "'k'")
    assert "of slice 0: " in failure(build, warm_project, too_many, source=source)


def test_linking_and_merging_copy_no_data(warm_project):
    first = dataset(warm_project, {"n": [9]})
    source = dataset(warm_project, {"n": [1, 2], "b": [3, 4], "c": [5, 6]}, previous=first, hashlabel="n")
    body = """
        left = datasets.source.link_to_here('left', column_filter=['key', 'b'], rename={'n': 'key'})
        right = datasets.source.link_to_here('right', rename={'c': 'b', 'n': None}, override_previous=None)
        left.merge(right)
    """
    left, right, both = synthesis(warm_project, body, source=source).datasets
    assert (left.previous, left.hashlabel, right.previous, right.hashlabel) == (first, "key", None, None)
    assert sorted(both.iterate(None)) == [(1, 5), (2, 6)]
    assert both.parent == (left, right) and both.manifest.parts <= source.manifest.parts
    merge, other = "datasets.source.merge(datasets.previous{})", dataset(warm_project, {"m": [8]})
    assert "no common ancestor" in failure(synthesis, warm_project, merge.format(""), source=first, previous=other)
    waived = merge.format(", allow_unrelated=True")
    assert list(synthesis(warm_project, waived, source=first, previous=other).dataset().iterate(None)) == [(9, 8)]
    assert "2 and 1 rows" in failure(synthesis, warm_project, waived, source=source, previous=other)


def test_a_row_that_would_fit_sorted_columns_is_told_so(warm_project):
    body = """
        writer = job.datasetwriter(columns={'weight': 'float64', 'count': 'int64'})
        writer.add('note', 'unicode')
        writer.write(%s, 'x')
    """
    message = failure(synthesis, warm_project, body % "3, 0.5")
    assert "column 'count', row 0" in message
    assert "would fit sorted order" in message
    assert "declare the columns as count, weight, note" in message
    assert "sorted" not in failure(synthesis, warm_project, body % "0.5, 0.5")


PEOPLE = """
    writer = job.datasetwriter(columns={'name': 'unicode', 'city': 'unicode'})
    name, city, source = 'Ann', 'Oslo', datasets.source
    %s
"""
ADDED = "writer.discard(); w = job.datasetwriter(); w.add('name', 'text'); w.add('city', 'text'); w.write(name, city)"


@pytest.fixture(scope="module")
def people(warm_project):
    return dataset(warm_project, {"name": ["Ann"], "city": ["Oslo"]})


@pytest.fixture(params=["accelerator.conf", "methods/methods.conf"])
def start_porting(warm_project, request):
    yield lambda: warm_project.write(request.param, "")
    (warm_project.root / request.param).unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("statement", "is_by_name"),
    [
        ("writer.write_dict({'city': city, 'name': name})", True),
        ("for a, b in source.iterate(None, ['name', 'city']): writer.write_dict({'name': a, 'city': b})", True),
        (ADDED, True),
        ("writer.write(name, city)", False),
        ("writer.get_split_write_list()([name, city])", False),
        ("for row in source.iterate_chain(None): writer.write_dict({'name': row[0], 'city': row[1]})", False),
    ],
)
def test_unsorted_columns_cannot_be_taken_by_position_beside_the_accelerators_settings(
    warm_project, people, start_porting, statement, is_by_name
):
    def rows():
        return synthesis(warm_project, PEOPLE % statement, source=people).dataset().to_arrow()

    assert rows() == people.to_arrow()
    start_porting()
    if is_by_name:
        assert rows() == people.to_arrow()
    else:
        with pytest.raises(JobError, match=r"Accelerator has them as city, name, and this project has its \S+\.conf"):
            rows()


def test_sorted_columns_can_be_taken_by_position_there_too(warm_project, start_porting):
    start_porting()
    body = "job.datasetwriter(columns={'city': 'text', 'name': 'text'}).write('Oslo', 'Ann')"
    assert list(synthesis(warm_project, body).dataset().iterate(None)) == [("Oslo", "Ann")]


def test_comparing_text_with_bytes_is_refused_beside_the_accelerators_settings(warm_project, people, start_porting):
    body = "return [name for name in datasets.source.iterate(None, 'name') if name != b'Ann']"
    assert synthesis(warm_project, body, source=people).output() == ""
    start_porting()
    assert "compares text with bytes" in failure(synthesis, warm_project, body, source=people)


def test_a_batch_is_written_as_it_was_when_given(warm_project):
    body = """
        import array
        writer, values = job.datasetwriter(), array.array('q', [0])
        for values[0] in range(3):
            writer.write_batch({'n': pa.Array.from_buffers(pa.int64(), 1, [None, pa.py_buffer(values)])})
    """
    assert list(synthesis(warm_project, body).dataset().iterate(None, "n")) == [0, 1, 2]


def test_threads_can_share_a_writer(warm_project):
    body = """
        from concurrent.futures import ThreadPoolExecutor
        writer = job.datasetwriter(columns={'a': 'int64', 'b': 'int64'})
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda start: [writer.write(n, -n) for n in range(start, 400_000, 4)], range(4)))
    """
    assert sorted(synthesis(warm_project, body).dataset().iterate(None)) == [(n, -n) for n in range(400_000)]


@pytest.mark.parametrize("before", ["pass", "writer.write(0)"])
def test_rows_written_in_a_process_pool_are_refused_not_lost(warm_project, before):
    code = f"""
        import multiprocessing
        def add(n): writer.write(n)
        def synthesis(job):
            global writer
            writer = job.datasetwriter(columns={{'n': 'int64'}})
            {before}
            with multiprocessing.get_context('fork').Pool(1) as pool:
                pool.map(add, [1])
    """
    assert "another process" in failure(build, warm_project, code)
