"""A table that was rewritten is not taken for new rows by a job with `previous`."""

import pytest
from loading import Table
from loading import table as table

from accel.error import JobError

_REWRITES = {
    "an edit": lambda table: table.run("edit-text", column="name", operation="upper"),
    "an import": lambda table: table.csv("n,name\n1,z\n", keys="n"),
}
_TAKERS = {
    "normalize": {},
    "map": {"where": "n > 0"},
    "dataset_sort": {"sort_columns": ["n"]},
    "dataset_type": {"column2type": {"name": "unicode:utf-8"}, "length": 1},
    "dataset_filter_columns": {"keep_columns": ["n"]},
    "dataset_rename_columns": {"rename": {"n": "m"}},
    "csvexport": {"chain_source": True},
}


def rows(job):
    return job.dataset().to_arrow(chain=True).num_rows


@pytest.mark.parametrize("cause", _REWRITES)
def test_a_rewritten_table_is_refused(table, cause):
    build = table.project.urd.build
    table.csv("n,name\n1,a\n2,b\n")
    before = {method: build(method, source=table.dataset, **options) for method, options in _TAKERS.items()}
    _REWRITES[cause](table)
    for method, options in _TAKERS.items():
        with pytest.raises(JobError, match=f"{cause} has rewritten the table.*without previous"):
            build(method, source=table.dataset, previous=before[method], **options)
    table.csv("n,name\n3,c\n")
    with pytest.raises(JobError, match="rewritten"):
        build("normalize", source=table.dataset, previous=before["normalize"])
    anew = build("normalize", source=table.dataset)
    table.csv("n,name\n4,d\n")
    assert rows(build("normalize", source=table.dataset, previous=anew)) == 4


def test_reversals_are_refused_even_of_the_first_load(table):
    build = table.project.urd.build
    first = table.csv("n,name\n1,a\n")
    table.csv("n,name\n2,b\n", keys="n")
    edit = _REWRITES["an edit"](table)
    before = build("normalize", source=table.dataset)
    for load in edit, first:
        table.reverse(load)
        with pytest.raises(JobError, match="would come twice"):
            build("normalize", source=table.dataset, previous=before)


def test_an_archive_is_refused_through_the_steps_in_between(table):
    build = table.project.urd.build

    def refined(source):
        picked = build("map", source=source, where="n <> ''")
        return build("sql", query="SELECT n FROM t", inputs={"t": picked})

    feeds = [build("csvimport", filename=table.file(f"n,name\n{n},a\n")) for n in (1, 2)]
    old = build("archive", source=feeds[0], keys=["n"])
    new = build("archive", source=feeds[1], into=old, keys=["n"])
    for step in lambda source: source, refined:
        with pytest.raises(JobError, match="archive has rewritten"):
            build("normalize", source=step(new), previous=build("normalize", source=step(old)))


def test_a_step_in_between_that_takes_a_grown_chain_whole_is_refused(table):
    build = table.project.urd.build
    table.csv("n,name\n1,a\n")
    before = build("normalize", source=build("map", source=table.dataset, where="n > 0"))
    table.csv("n,name\n2,b\n")
    with pytest.raises(JobError, match="took its whole source again"):
        build("normalize", source=build("map", source=table.dataset, where="n > 0"), previous=before)


def test_separate_sources_still_chain(table):
    build, other = table.project.urd.build, Table(table.project)
    for own, text in (table, "n,name\n1,p\n"), (other, "n,name\n2,q\n"):
        own.csv(text)
        _REWRITES["an edit"](own)
    assert rows(build("normalize", source=other.dataset, previous=build("normalize", source=table.dataset))) == 2

    previous = None
    for day, operation in enumerate(["lower", "upper"]):
        table.run("edit-text", column="name", operation=operation)
        inputs = {"day": build("csvimport", filename=table.file(f"day,n\n{day},1\n")), "names": table.dataset}
        joined = build("sql", query="SELECT day, name FROM day, names", inputs=inputs)
        previous = build("normalize", source=joined, previous=previous)
    assert rows(previous) == 2


def test_the_check_keeps_the_early_cutoff(table):
    build, files = table.project.urd.build, [table.file(f"n,name\n{n},a\n") for n in (1, 2)]

    def last(force):
        previous = None
        for file in files:
            source = build(
                "map", source=build("csvimport", filename=file, force_build=force), where="true", force_build=force
            )
            previous = build("normalize", source=source, previous=previous)
        return previous

    assert last(False) == last(True)
