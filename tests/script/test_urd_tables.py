import pytest

from accel.base.errors import DatasetError, UrdConflictError, UrdError
from accel.cli.progress import BuildDisplay
from accel.script.client import Client
from accel.script.urd import Urd
from accel.urd import tables
from accel.urd.database import Database
from accel.urd.tables import Change


@pytest.fixture
def start_build(warm_project):
    """Each call gives the urd of one more build that starts now."""
    with Client(warm_project.store.project) as client:
        yield lambda: Urd(warm_project.store, client, BuildDisplay(full_path=False, quiet=True), script="loader")


@pytest.fixture
def rows(warm_project):
    def link(value, previous=None, **settings):
        warm_project.write(f"input/tabled_{value}.csv", f"n\n{value}\n")
        return warm_project.urd.build("csvimport", filename=f"tabled_{value}.csv", previous=previous, **settings)

    return link


def test_history_only_grows_and_only_with_new_content(warm_project, start_build, rows):
    urd, ax = start_build(), warm_project.ax
    assert urd.table("shop.sales") is None
    first = rows(1)
    assert [urd.publish("shop.sales", job) for job in (first, rows(1, force_build=True))] == [1, 1]
    second = rows(2, urd.table("shop.sales"))
    assert urd.publish("@shop.sales", second, why="day two") == 2
    assert warm_project.rows("-c", "@shop.sales") == [{"n": "1"}, {"n": "2"}]
    assert "version 3" in ax("table", "revert", "shop.sales", 1).out
    assert "already" in ax("table", "revert", "shop.sales", 1).out
    assert "run from 1 to 3" in ax("table", "revert", "shop.sales", 0, code=1).err
    assert "Did you mean 'shop.sales'?" in ax("table", "log", "shop.slaes", code=1).err
    log = ax("table", "log", "shop.sales").out.splitlines()
    assert [line.split()[:3] for line in log] == [["1", first, "1"], ["2", second, "2"], ["3", first, "1"]]
    assert log[1].endswith("loader, day two") and "revert to version 1" in log[2]
    assert urd.table("shop.sales") == first


def test_a_build_never_discards_what_another_published_meanwhile(start_build, rows):
    start_build().publish("raced", rows(1))
    one, reader, blind, superset = (start_build() for _ in range(4))
    theirs, ours = rows(2, one.table("raced")), rows(3, reader.table("raced"))
    one.publish("raced", theirs)
    for loser in reader, blind:
        with pytest.raises(UrdConflictError, match=f"was at version 1 .* now it is at version 2 .{theirs}.* run again"):
            loser.publish("raced", ours)
    assert blind.publish("raced", theirs) == 2
    assert superset.publish("raced", rows(4, rows(5, theirs))) == 3
    assert reader.publish("raced", rows(3, reader.table("raced"))) == 4
    assert len(one.table("raced").chain()) == 5
    assert start_build().publish("raced", ours) == 5


def test_builds_that_append_at_once_all_land(warm_project):
    script = """
        import accel
        while True:
            try:
                job = urd.build('csvimport', filename=min(urd.flags), previous=urd.table('shared'))
                urd.publish('shared', job)
                return
            except accel.UrdConflictError:
                pass
    """
    warm_project.script(script, "build_append")
    names = [warm_project.write(f"input/at_once_{n}.csv", f"n\n{n}\n").name for n in range(3)]
    builds = [warm_project.start("run", "append", "-f", name) for name in names]
    assert [warm_project.finish(build).code for build in builds] == [0, 0, 0]
    assert sorted(row["n"] for row in warm_project.rows("-c", "@shared")) == ["0", "1", "2"]


def test_several_tables_change_together_or_not_at_all(warm_project, start_build, rows):
    store, job = warm_project.store, rows(1)

    def commit(changes):
        with Database.open(store.project).writing() as transaction:
            return [tables.apply(transaction, store, change) for change in changes]

    both = [Change(table=name, dataset=job, expected=0, notes={"who": "kim"}) for name in ("left", "right")]
    assert [version.number for version in commit(both)] == [1, 1]
    drop = Change(table="left", dataset=None, expected=1)
    with pytest.raises(UrdConflictError, match="right did not exist"):
        commit([drop, Change(table="right", dataset=rows(2), expected=0)])
    assert start_build().table("left") == job
    assert commit([drop])[0].number == 2 and commit([drop]) == [None]
    assert start_build().table("left") is None and "was dropped" in warm_project.ax("ds", "@left", code=1).err
    with Database.open(store.project).reading() as transaction:
        assert tables.find(transaction, "left", 1).notes == {"who": "kim"}


def test_only_a_dataset_can_be_published_and_only_under_a_usable_name(start_build, rows):
    urd = start_build()
    for wrong in None, f"{rows(1)}/nothing":
        with pytest.raises(DatasetError):
            urd.publish("wrong", wrong)
    for name in "", "a@b", " a", "a\nb", None:
        with pytest.raises(UrdError, match="cannot name a table"):
            urd.publish(name, rows(1))
    assert urd.table("wrong") is None
