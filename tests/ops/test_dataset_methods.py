"""The standard methods that partition, sort, combine and sum datasets."""

import random
from datetime import date

import pyarrow as pa
import pytest
from made_datasets import Maker, values

from accel.datasets.slicing import slice_of_value


@pytest.fixture(scope="module")
def make(warm_project):
    return Maker(warm_project)


@pytest.fixture(scope="module")
def chain(make):
    first = make({"Key": ["b", "a", None, "d", "a"], "n": pa.array([5, 4, 3, 2, 1], pa.int32())}, part_rows=2)
    second = make({"n": [7.5, 6.0], "Key": ["c", "a"], "extra": [True, False]}, first)
    return first, second


ALL_ROWS = [
    ("b", 5, None),
    ("a", 4, None),
    (None, 3, None),
    ("d", 2, None),
    ("a", 1, None),
    ("c", 7.5, True),
    ("a", 6, False),
]


def by_slice(job, columns=None, slices=2):
    return [list(job.dataset().iterate(sliceno, columns)) for sliceno in range(slices)]


def dealt(rows, slices=2):
    return [[row for row in rows if slice_of_value(row[0], slices) == sliceno] for sliceno in range(slices)]


def parts(*jobs):
    return {part for job in jobs for part in job.dataset().manifest.parts}


def test_hashpart_makes_one_dataset_of_a_chain(make, chain):
    job = make.build("dataset_hashpart", source=chain[1], hashlabel=" key", options={"caption": "by key"})
    assert by_slice(job) == dealt(ALL_ROWS)
    assert all(by_slice(job))
    assert (job.dataset().hashlabel, job.dataset().caption, len(job.datasets)) == ("Key", "by key", 1)
    newest = make.build("dataset_hashpart", source=chain[1], hashlabel="Key", length=1)
    assert sorted(values(newest)["n"]) == [6, 7.5]


def test_hashpart_joins_small_pieces(make):
    assert len(parts(make.build("dataset_hashpart", source=make({"n": range(150)}, part_rows=10), hashlabel="n"))) <= 4


def test_hashpart_can_chain_its_slices(make, chain):
    job = make.build("dataset_hashpart", source=chain[1], hashlabel="Key", chain_slices=True)
    sizes = [len(rows) for rows in dealt(ALL_ROWS)]
    assert [link.lines for link in job.dataset().chain()] == [[sizes[0], 0], [0, sizes[1]]]


@pytest.mark.parametrize(
    ("method", "options"),
    [("dataset_hashpart", {"hashlabel": "Key"}), ("dataset_sort", {"sort_columns": "n"}), ("dataset_concat", {})],
)
def test_only_links_that_previous_has_not_seen_are_processed(make, chain, method, options):
    first = make.build(method, source=chain[0], **options)
    second = make.build(method, source=chain[1], previous=first, **options)
    third = make.build(method, source=chain[1], previous=second, **options)
    assert [link.shape for link in third.dataset().chain()] == [(2, 5), (3, 2), (3, 0)]
    assert "No source was given" in make.failure(method, **options)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dataset_hashpart", {"hashlabel": "a"}),
        ("dataset_sort", {"sort_columns": "a"}),
        ("dataset_fanout", {"column": "a"}),
    ],
)
def test_rechaining_reads_no_rows(make, method, options):
    rows = {"a": [4, 1, 4], "b": [method, "x", "y"]}
    source = make(rows)
    make.build(method, source=source, **options)
    start = make({"a": [0], "b": ["earlier"]})
    previous = make.build(method, source=start, **options)
    moved = make(rows, start)
    (part,) = parts(source)
    stored = make.project.root / f"workdirs/dev/objects/{part}.parquet"
    content = stored.read_bytes()
    stored.chmod(0o644)
    stored.write_bytes(b"unreadable")
    try:
        job = make.build(method, source=moved, previous=previous, **options)
    finally:
        stored.write_bytes(content)
    assert sum(link.shape[1] for dataset in job.datasets for link in dataset.chain()) == 4


def test_sort_is_global_unless_partitioned(make, chain):
    job = make.build("dataset_sort", source=chain[1], sort_columns=["key"])
    assert values(job)["n"] == [3, 4, 1, 6, 5, 7.5, 2]
    job = make.build("dataset_sort", source=chain[1], sort_columns=["Key", "n"], sort_order="descending")
    assert values(job)["n"] == [2, 7.5, 5, 6, 4, 1, 3]
    hashed = make.build("dataset_hashpart", source=chain[1], hashlabel="Key")
    job = make.build("dataset_sort", source=hashed, sort_columns="n")
    assert by_slice(job) == dealt(sorted(ALL_ROWS, key=lambda row: row[1]))
    assert job.dataset().hashlabel == "Key"
    job = make.build("dataset_sort", source=hashed, sort_columns="n", sort_across_slices=True)
    assert (by_slice(job, "n"), job.dataset().hashlabel) == ([[1, 2, 3], [4, 5, 6, 7.5]], None)
    assert "sort_across_slices=True" in make.failure(
        "dataset_sort", source=hashed, sort_columns="n", trigger_column="n"
    )


def test_a_trigger_column_keeps_equal_values_in_one_slice(make, chain):
    job = make.build("dataset_sort", source=chain[1], sort_columns="Key", trigger_column="Key", sort_across_slices=True)
    assert by_slice(job, "Key") == [[None, "a", "a", "a"], ["b", "c", "d"]]


def test_bad_columns_are_named(make, chain):
    assert "Did you mean 'Key'" in make.failure("dataset_sort", source=chain[1], sort_columns="kye")
    assert "nothing to sort by" in make.failure("dataset_sort", source=chain[1], sort_columns=[])
    assert "no column 'x'" in make.failure("dataset_hashpart", source=chain[1], hashlabel="x")
    documents = make({"doc": ["{}"]}, types={"doc": "json"})
    assert "json column" in make.failure("dataset_sort", source=documents, sort_columns="doc")
    clash = make({"n": ["text"]}, chain[1])
    assert "Column 'n' is unicode" in make.failure("dataset_concat", source=clash)


def test_concat_writes_nothing_and_keeps_slices(make, chain):
    job = make.build("dataset_concat", source=chain[1])
    assert (list(job.dataset().iterate(None)), parts(job)) == (ALL_ROWS, parts(*chain))
    first = make.build("dataset_hashpart", source=chain[0], hashlabel="Key")
    second = make.build("dataset_hashpart", source=chain[1], hashlabel="Key", previous=first)
    job = make.build("dataset_concat", source=second)
    assert (by_slice(job), parts(job), job.dataset().hashlabel) == (dealt(ALL_ROWS), parts(first, second), "Key")
    mixed = make.build("dataset_concat", source=make({"Key": ["q"]}, second))
    assert (mixed.dataset().hashlabel, mixed.dataset().shape) == (None, (3, 8))


def test_columns_are_filtered_renamed_and_merged_in_place(make, chain):
    first, second = chain
    kept = make.build("dataset_filter_columns", source=second, keep_columns=["KEY"])
    assert (values(kept), kept.dataset().previous) == ({"Key": ["c", "a"]}, None)
    rest = make.build("dataset_filter_columns", source=second, discard_columns="key, extra", previous=kept)
    assert (list(values(rest)), rest.dataset().previous) == (["n"], kept)
    renamed = make.build("dataset_rename_columns", source=second, rename={"N": "Key", "key": "k", "extra": None})
    assert (values(renamed), renamed.dataset().previous) == ({"Key": [7.5, 6], "k": ["c", "a"]}, first)
    assert make.build("dataset_rename_columns", source=second, previous=kept).dataset().previous == kept
    merged = make.build("dataset_merge", source=[kept, rest, renamed], previous=first)
    assert (values(merged), merged.dataset().previous) == ({"Key": [7.5, 6], "n": [7.5, 6], "k": ["c", "a"]}, first)
    assert parts(kept, rest, renamed, merged) == parts(second)

    stranger = make({"z": [1, 2]})
    assert "no common ancestor" in make.failure("dataset_merge", source=[second, stranger])
    assert values(make.build("dataset_merge", source=[kept, stranger], allow_unrelated=True))["z"] == [1, 2]
    assert "two datasets or more" in make.failure("dataset_merge", source=second)
    assert "either" in make.failure("dataset_filter_columns", source=second)
    assert "every column" in make.failure("dataset_filter_columns", source=kept, discard_columns=["Key"])
    assert "two columns named" in make.failure("dataset_rename_columns", source=first, rename={"n": "x", "Key": "x"})


def test_fanout_continues_every_earlier_value(make, chain):
    first = make.build("dataset_fanout", source=chain[0], column="key")
    assert {ds.name: list(ds.iterate(None, "n")) for ds in first.datasets} == {
        "None": [3],
        "a": [4, 1],
        "b": [5],
        "d": [2],
    }
    second = make.build("dataset_fanout", source=chain[1], column="key", previous=first)
    assert values(second, "a") == {"n": [6], "extra": [False]}
    chains = {ds.name: list(ds.iterate_chain(None, "n")) for ds in second.datasets}
    assert chains == {"None": [3], "a": [4, 1, 6], "b": [5], "c": [7.5], "d": [2]}


def test_fanout_takes_any_value_and_keeps_slices(make):
    names = ["", "a/b", "../x", "default", "å"]
    job = make.build("dataset_fanout", source=make({"k": names, "n": range(5)}), column="k")
    assert [values(job, name)["n"] for name in names] == [[0], [1], [2], [3], [4]]
    source = make({"n": range(20), "day": [date(2024, 1, 1 + n % 2) for n in range(20)]})
    job = make.build(
        "dataset_fanout", source=make.build("dataset_hashpart", source=source, hashlabel="n"), column="day"
    )
    odd = job.dataset("2024-01-02")
    assert [list(odd.iterate(sliceno, ["n"], hashlabel="n")) for sliceno in (0, 1)] == dealt(
        [(n,) for n in range(1, 20, 2)]
    )
    assert "'None'" in make.failure("dataset_fanout", source=make({"k": [None, "None"], "n": [1, 2]}), column="k")
    many = make({"k": range(10_001), "n": range(10_001)})
    assert "more than 10,000 values" in make.failure("dataset_fanout", source=many, column="k")


def test_fanout_on_many_values_keeps_the_order_of_each(make):
    source = make({"k": [None if n % 20 == 0 else n % 20 for n in range(60)], "n": range(60)}, part_rows=7)
    job = make.build("dataset_fanout", source=source, column="k")
    found = {dataset.name: list(dataset.iterate(None, "n")) for dataset in job.datasets}
    assert found == {str(k or None): [k, k + 20, k + 40] for k in range(20)}


def test_checksums_follow_the_values_alone(make):
    def total(source, method="dataset_checksum", **options):
        return make.build(method, source=source, **options).load().sum

    source = make({"a": ["x", "", None], "b": [1, 2, 3]})
    turned = make({"b": pa.array([3, 2, 1], pa.int32()), "a": [None, "", "x"]}, source, part_rows=1)
    assert total(source) == total(turned) == total(make.build("dataset_hashpart", source=source, hashlabel="b"))
    assert total(source, sort=False) != total(turned, sort=False)
    others = [
        make({"a": ["x", None, ""], "b": [1, 2, 3]}),
        make({"a": ["x", "", None], "b": ["1", "2", "3"]}),
        make({"a": ["x", "", None, None, None], "b": [1, 2, 3, 3, 3]}),
    ]
    assert len({total(source), *map(total, others)}) == 4
    assert total(source, columns=["B"]) == total(others[0], columns=["b"])

    longer = make({"a": ["y"]}, source)
    assert total(longer, "dataset_checksum_chain") == total(source) ^ total(longer)
    assert total(longer, "dataset_checksum_chain", stop=source) == total(longer)
    assert total(longer, "dataset_checksum_chain", chain_length=1) == total(longer)
    assert total(longer, "dataset_checksum_chain", columns="b") != total(source, columns="b")
    assert total(turned, "dataset_checksum_chain") not in (0, total(source))


def test_the_slice_count_matters_only_to_partitioned_rows(project):
    make = Maker(project)
    source = make({"k": random.Random(1).sample(range(40), 40), "v": range(40)})
    hashed = make.build("dataset_hashpart", source=source, hashlabel="k")
    project.script(f"""
        urd.build('dataset_sort', source={str(source)!r}, sort_columns='k')
        urd.build('dataset_concat', source={str(source)!r})
        urd.build('dataset_fanout', source={str(source)!r}, column='k')
        urd.build('dataset_checksum', source={str(hashed)!r})
        urd.build('csvexport', source={str(hashed)!r})
        job = urd.build('dataset_sort', source={str(hashed)!r}, sort_columns='k', name='within')
        print([list(job.dataset().iterate(n, ['k'], hashlabel='k')) for n in range(urd.info.slices)])
    """)
    project.build()
    project.stop()
    project.write("accel.toml", "slices = 3\n")
    project._client = None
    result = project.build()
    assert result.executed == ["within"]
    assert result.printed == [str(dealt([(k,) for k in range(40)], 3))]
