"""Reading datasets: by row, by batch, and from other libraries."""

import subprocess
import sys
from datetime import date, datetime

import pyarrow as pa
import pytest
from method_runs import build, dataset, synthesis

from accel import Dataset, DatasetUsageError, SkipDataset, SkipSlice, open_dataset


@pytest.fixture(scope="module")
def chain(warm_project):
    link = None
    for month, numbers in enumerate([[0, 1, 2, 3], [4, 5], [6, None, 8, 9]], 1):
        columns = {"n": numbers, "day": [date(2024, month, 1)] * len(numbers), "word": [f"w{n}" for n in numbers]}
        link = dataset(warm_project, columns, previous=link)
    return link.chain()


@pytest.mark.parametrize(
    ("sliceno", "options", "expected"),
    [
        (None, {}, [0, 1, 2, 3, 4, 5, 6, None, 8, 9]),
        ("roundrobin", {"length": 1}, [6, None, 8, 9]),
        (1, {}, [2, 3, 5, 8, 9]),
        (0, {"reverse": True, "length": 2}, [6, None, 4]),
        (None, {"range": {"n": (3, 8)}}, [3, 4, 5, 6]),
        (None, {"range": {"n": (None, 0.5)}}, [0]),
        (None, {"range": {"n": (3, 5)}, "sloppy_range": True}, [0, 1, 2, 3, 4, 5]),
        (None, {"range": {"day": (datetime(2024, 1, 1, 12), date(2024, 3, 1))}}, [4, 5]),
        (None, {"range": {"word": ("w5", "w8")}}, [5, 6]),
        (None, {"filters": {"n": None}, "length": 1}, [6, 8, 9]),
        (None, {"filters": lambda n: n == 4}, [4]),
        (None, {"translators": {"n": {4: "four"}}, "filters": {"n": None}}, ["four"]),
        (None, {"translators": str, "filters": {"n": str.isalpha}}, ["None"]),
        (None, {"slice": -3}, [None, 8, 9]),
        (None, {"slice": slice(1, 7, 2)}, [1, 3, 5]),
        (None, {"slice": slice(1, 3), "filters": {"n": None}}, [2, 3]),
    ],
)
def test_iterate_chain(chain, sliceno, options, expected):
    assert list(chain[-1].iterate_chain(sliceno, "n", **options)) == expected


def test_rows_are_tuples_and_a_filter_can_guard_the_next(chain):
    assert list(chain[1].iterate(0)) == [(4, date(2024, 2, 1), "w4")]
    assert list(Dataset.iterate_list(1, [" N"], [chain[1], chain[0].job])) == [(5,), (2,), (3,)]
    filters = {"n": None, "word": lambda word: int(word[1:]) > 6}
    assert list(chain.iterate(None, ["word", "n"], filters=filters)) == [("w8", 8), ("w9", 9)]


def test_callbacks_skip_and_stop(chain):
    def before(link, sliceno):
        if link == chain[0] and not sliceno:
            raise SkipSlice
        if link == chain[1]:
            raise SkipDataset
        if link == chain[2] and sliceno:
            raise StopIteration

    done = []
    assert list(chain.iterate(None, "n", pre_callback=before, post_callback=done.append)) == [2, 3, 6, None]
    assert done == [chain[0]]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((0, "wrod"), {}, "Did you mean 'word'"),
        ((2, "n"), {}, "no slice 2"),
        (("n",), {}, "no slice 'n'"),
        ((0, "n"), {"hashlabel": "n"}, "is not hash partitioned"),
        ((0, "n"), {"slice": 9}, "does not lie within the 5 rows"),
        ((0, "n"), {"range": {"day": ("2024", None)}}, "cannot be compared"),
        ((0, "n"), {"range": {"n": (0, 1), "day": (0, 1)}}, "one column"),
        ((0, "n"), {"filter": bool}, "Did you mean 'filters'"),
    ],
)
def test_wrong_arguments_are_named(chain, arguments, options, message):
    with pytest.raises(DatasetUsageError, match=message):
        list(chain.iterate(*arguments, **options))


def test_a_range_reads_only_the_parts_that_it_touches(warm_project, monkeypatch):
    long = synthesis(warm_project, "job.datasetwriter().write_batch({'n': pa.arange(0, 800_000)})").dataset()
    read, open_file = [], pa.OSFile
    monkeypatch.setattr(pa, "OSFile", lambda path: read.append(path) or open_file(path))
    within = {"n": (300_000, 300_002)}
    assert (
        list(long.iterate(None, "n", range=within))
        == long.to_arrow(range=within)["n"].to_pylist()
        == [300_000, 300_001]
    )
    assert len(long.manifest.parts) == 4 and len(set(read)) == 1


def test_a_batch_is_freed_when_the_method_lets_go_of_it(warm_project):
    long = synthesis(warm_project, "job.datasetwriter().write_batch({'n': pa.arange(0, 2**20)})")
    body = "import gc; gc.disable(); return [pa.total_allocated_bytes() for _ in datasets.source.batches(0)]"
    first, second = synthesis(warm_project, body, source=long).load()
    assert second < 1.5 * first


def test_a_chain_describes_its_members(chain):
    assert (chain.lines(), chain.lines(0), chain.min("n"), chain.max("day")) == (10, 5, 0, date(2024, 3, 1))
    assert chain.column_counts() == {"n": 3, "day": 3, "word": 3} and chain.column_count("other") == 0
    assert chain.none_support("n") and chain.with_column("n", "int64", none_support=False) == chain[:2]
    assert chain.range("n", 4, 6) == [chain[1]] and chain[1:].lines() == 6
    assert chain[-1].chain(stop_ds=chain[0]) == chain[1:] and chain[-1].chain_within_job() == chain[2:]


def test_links_that_differ_read_as_one_schema(warm_project):
    first = dataset(warm_project, {"Fare": [1, 2], "old": ["a", "b"]})
    second = dataset(warm_project, {"new": [True], "fare": [2.5]}, previous=first)
    assert second.to_arrow(chain=True).to_pydict() == {
        "Fare": [1.0, 2.0, 2.5],
        "old": ["a", "b", None],
        "new": [None, None, True],
    }
    batches = list(second.batches(1, ["fare"], chain=True))
    assert pa.Table.from_batches(batches).column(0).to_pylist() == [2.0, 2.5]
    encoded = pa.Table.from_batches(second.batches(None, "old", chain=True, dictionaries=True))["old"]
    assert pa.types.is_dictionary(encoded.type) and encoded.to_pylist() == ["a", "b", None]
    assert second.to_arrow().num_rows == 1
    with pytest.raises(DatasetUsageError, match="has no column 'new'"):
        second.iterate_chain(None, "new")


NOTEBOOK = """
import accel, duckdb, pandas, polars, pyarrow.compute, sys
trips = accel.open_dataset(sys.argv[1])
link = accel.Dataset(trips)
print(polars.DataFrame(trips)['n'].sum(), polars.from_arrow(link.chain().to_arrow())['n'].sum())
print(polars.scan_arrow_c_stream(link.chain()).collect()['n'].sum())
for source in trips, link:
    print(int(pandas.DataFrame.from_arrow(source)['n'].sum()), pyarrow.compute.sum(pyarrow.table(source)['n']))
    print(duckdb.sql('SELECT sum(a.n) FROM source a JOIN source b USING (word)').fetchall()[0][0])
    duckdb.sql('FROM source LIMIT 1').fetchall()
wrong = [(polars.DataFrame, link.job), (pandas.DataFrame, link.chain())]
wrong += [(read, it) for read in (polars.DataFrame, polars.from_arrow) for it in (link, link.chain())]
for read, source in wrong:
    try:
        read(source)
    except TypeError as error:
        print('.to_arrow(' in str(error))
"""


def test_other_libraries_read_a_chain_in_one_line_or_say_how(warm_project, chain):
    command = [sys.executable, "-c", NOTEBOOK, chain[-1]]
    output = subprocess.check_output(command, cwd=warm_project.root / "input", text=True, timeout=60)
    assert output.split() == ["38"] * 9 + ["True"] * 6


def test_an_opened_dataset_is_an_input_like_any_other(warm_project, chain):
    opened = open_dataset(chain[-1], warm_project.root)
    assert opened == chain[-1] and opened.chain() == chain
    assert synthesis(warm_project, "return datasets.source.shape", source=opened).load() == (3, 4)


def test_a_job_that_reaches_for_a_sibling_dataset_depends_on_it(warm_project):
    make = "job.datasetwriter().write_batch({{'n': [1]}}); job.datasetwriter(name='b').write_batch({{'n': [{}]}})"
    read = """
        from accel import Dataset
        def synthesis():
            return list(Dataset(datasets.source.job, 'b').iterate(None, 'n'))
    """
    sources = [synthesis(warm_project, make.format(n)) for n in (5, 6)]
    assert [build(warm_project, read, source=source).load() for source in sources] == [[5], [6]]


def test_a_job_that_looks_at_a_datasets_name_depends_on_it(warm_project):
    twins = synthesis(warm_project, "for name in 'ab': job.datasetwriter(name=name).write_batch({'n': [1]})").datasets
    assert [synthesis(warm_project, "return datasets.source.name", source=twin).load() for twin in twins] == ["a", "b"]
    assert len({synthesis(warm_project, "return datasets.source.shape", source=twin) for twin in twins}) == 1
