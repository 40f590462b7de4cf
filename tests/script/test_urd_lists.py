import json
import shutil
from datetime import date

import pytest

from accel.base.errors import UrdConflictError, UrdError
from accel.urd import index, lists
from accel.urd.database import Database
from accel.urd.index import kept_jobs

MONTHLY = """
for month in ('2024-01', '2024-02', '2024-03'):
    if month > urd.peek_latest('sales').timestamp:
        urd.begin('sales', month, caption='month ' + month)
        urd.latest('sales')
        urd.build_chained('read', filename=month)
        urd.finish('sales')
"""
READ = """
options = {'filename': ''}
jobs = ('previous',)
def synthesis(job):
    return job.open_input(options.filename).read()
"""


@pytest.fixture
def urd(warm_project):
    warm_project.method("listed", "options = {'n': 0}\njobs = ('previous',)\ndef synthesis(): return options.n")
    yield warm_project.urd
    warm_project.urd.abort()


@pytest.fixture
def database(warm_project):
    return Database.open(warm_project.store.project)


def file(urd, path, timestamp, n=0, on=(), **settings):
    urd.begin(path, timestamp, **settings)
    for dependency in on:
        assert urd.get(*dependency)
    urd.build("listed", n=n)
    return urd.finish(path)


def test_lookups_find_the_exact_or_the_nearest_entry(urd):
    for timestamp in ("2024-03-05", date(2024, 1, 31), "2023-12-31", "2024-03-20 10:00", "2024-04"):
        assert file(urd, "kim/days", timestamp) == {"new": True, "changed": False, "is_ghost": False}
    file(urd, "kim/days2", "2025-01")
    expected = {
        "first": "2023-12-31",
        "latest": "2024-04",
        date(2024, 3, 5): "2024-03-05",
        "2024-03": "0",
        "<=2024-03": "2024-03-20T10:00",
        "<2024-03": "2024-01-31",
        "<2024-03-05": "2024-01-31",
        ">2024-03-05": "2024-03-20T10:00",
        ">=2024-03-05": "2024-03-05",
        "<=2023": "2023-12-31",
        ">2024-04": "0",
        "<0": "0",
    }
    assert {asked: str(urd.peek("kim/days", asked).timestamp) for asked in expected} == expected
    assert urd.since("kim/days", "2024-03-05") == ["2024-03-20T10:00", "2024-04"]
    assert len(urd.since("kim/days", 0)) == 5 and "kim/days" in urd.list()
    miss = urd.peek_latest("days")
    assert not miss and miss.timestamp == "0" and miss.joblist.get(-1) is None
    hit = json.loads(json.dumps(urd.peek_first("kim/days")))
    assert (hit["user"], hit["build"], hit["joblist"]) == ("kim", "days", [urd.build("listed")])
    assert urd.truncate("kim/days", 2024) == {"count": 4, "deps": 0}


def test_a_conflict_says_what_differs_and_changes_nothing(urd):
    file(urd, "base", 1)
    file(urd, "clash", 1, n=1, caption="one")
    assert file(urd, "clash", 1, n=1, caption="one") == {"new": False, "changed": False, "is_ghost": False}
    with pytest.raises(UrdConflictError) as raised:
        file(urd, "clash", 1, n=2, caption="two", on=[("base", 1)])
    old, new = (urd.build("listed", n=n) for n in (1, 2))
    for part in (
        "clash/1",
        f"was {old} (listed) and is now {new}",
        "'one' and is now 'two'",
        "base was none and is now 1",
    ):
        assert part in str(raised.value)
    assert urd.peek("clash", 1).caption == "one"
    assert file(urd, "clash", 1, n=2, update=True).changed and urd.peek("clash", 1).joblist == [new]


def test_replacing_an_entry_hides_all_that_was_built_on_it(urd, database):
    for day in 1, 2, 3:
        file(urd, "raw", day)
        file(urd, "typed", day, n=day + 700, on=[("raw", day), *[("typed", day - 1)][: day - 1]])
    file(urd, "report", 1, on=[("typed", 3)])
    hidden = urd.peek("typed", 3)
    assert hidden.deps["typed"].timestamp == 2 and hidden.deps.raw.joblist["listed"].load() == 0
    file(urd, "raw", 2, n=5, update=True)
    assert (urd.since("raw", 0), urd.since("typed", 0)) == ([1, 2, 3], [1]) and "report" not in urd.list()
    with database.reading() as transaction:
        assert [why for _, why in lists.ghosts(transaction, "typed")] == ["built on raw/2", "built on typed/2"]
        assert urd.peek("typed", 1).joblist[0] in kept_jobs(transaction)
        assert hidden.joblist[0] not in kept_jobs(transaction)
    # What an earlier form of the entry depended on no longer counts.
    file(urd, "typed", 1, update=True)
    assert urd.truncate("raw", 0) == {"count": 3, "deps": 0}


def test_truncating_and_refilling_piles_up_no_ghosts(urd, database):
    for _ in range(3):
        urd.truncate("refilled", 0)
        file(urd, "refilled", 1)
    with database.reading() as transaction:
        assert list(lists.ghosts(transaction, "refilled")) == []


def test_an_entry_whose_ground_moves_is_not_filed(urd):
    file(urd, "ground", 1)
    urd.begin("house", 1)
    urd.latest("ground")
    urd.build("listed")
    urd.truncate("ground", 0)
    assert urd.finish("house").is_ghost and not urd.peek_latest("house") and "house/1" in urd.warnings[-1]
    file(urd, "loop", 1)
    with pytest.raises(UrdConflictError, match="would depend on loop/1"):
        file(urd, "loop", 1, on=[("loop", "latest")], update=True)
    assert urd.peek("loop", 1)


def test_misuse_is_named(urd, database):
    for day in 1, 2:
        file(urd, "twice", day)
    closed = [
        (lambda: urd.latest("twice"), "urd.peek"),
        (lambda: urd.finish("twice"), "urd.begin first"),
        (lambda: urd.begin("twice", 0), "timestamp 0"),
        (lambda: urd.begin("a:b", 1), "cannot name"),
        (lambda: urd.since("twice", "2020-13-45"), "not a date"),
    ]
    opened = [
        (lambda: urd.begin("other"), "still open"),
        (lambda: urd.build_chained("listed"), "urd.latest first"),
        (lambda: urd.finish("other", 1), "open entry is in 'misused'"),
        (lambda: urd.finish("misused"), "no timestamp"),
        (lambda: urd.finish("misused", 1), "no jobs"),
        (lambda: urd.first("twice") and urd.latest("twice"), "only one entry"),
    ]
    for cases in closed, opened:
        for call, message in cases:
            with pytest.raises(UrdError, match=message):
                call()
        if cases is closed:
            urd.begin("misused")
    job = urd.build("listed", n=-1)
    with database.writing() as transaction:
        index.remove_job(transaction, job.store.record(job))
    with pytest.raises(UrdError, match=f"{job} has been removed"):
        urd.finish("misused", 1)
    with database.writing() as transaction:
        index.add_job(transaction, job.store.record(job))


@pytest.fixture
def sales(project):
    project.method("read", READ)
    for month in "2024-01", "2024-02", "2024-03":
        project.write(f"input/{month}", month)
    assert project.build(MONTHLY).err == ""
    return project


def test_ax_urd_shows_entries_and_marks_the_stale_ones(sales):
    assert sales.ax("urd", "sales/2024-02", ":sales/first:read", "sales/since/2024-02").out.splitlines() == [
        *("timestamp: 2024-02", "script   : builds.build", "caption  : month 2024-02", "deps     : sales/2024-01"),
        *("JobList(", "   [  0] read : dev-1", ")", "dev-0", "2024-03 : month 2024-03"),
    ]
    miss = sales.ax("urd", "slaes", "sales/2030-01")
    assert miss.out == "" and "Did you mean 'sales'?" in miss.err and "no entry 2030-01" in miss.err
    (sales.root / "input/2024-01").unlink()
    assert sales.build(code=1).err.startswith("3 urd entries are stale")
    sales.ax("urd", "--accept", "sales/2024-01")
    sales.write("input/2024-02", "corrected")
    sales.environment["USER"] = "someone-else"
    result = sales.build(code=1)
    assert result.jobs == [] and result.err.count("\n") == 1
    assert result.err.startswith("2 urd entries are stale") and result.err.endswith("ax urd --stale sales\n")
    assert [line.partition("  ")[2] for line in sales.ax("urd", "sales/").out.splitlines()] == [
        *("(accepted)", "(stale)", "(stale)")
    ]
    shown = sales.ax("urd", "--stale", "sales").out
    assert "input/2024-02 changed" in shown and "ax urd --truncate sales/2024-02" in shown
    assert sales.ax("urd", "--truncate", "sales/2024-02").out == "sales: hid 2 entries.\n"
    result = sales.build()
    assert result.executed == ["read", "read"] and result.err == ""
    sales.method("read", READ + "    pass\n")
    assert sales.ax("urd").out == "sales  (3 of 3 stale)\n"
    assert sales.ax("urd", "--ghosts").out.splitlines()[0] == "sales/2024-02  dev-1  (truncated)"


def test_a_backup_restores_all_or_nothing(sales, make_project):
    sales.write("input/a.csv", "n\n1\n")
    sales.build("urd.truncate('sales', '2024-03'); urd.publish('t', urd.build('csvimport', filename='a.csv'), why='é')")
    backup = sales.ax("urd", "--export").out
    lines = backup.splitlines(keepends=True)
    assert [json.loads(line)["kind"] for line in lines] == [
        "urd",
        "entry",
        "entry",
        "ghost",
        "version",
        "job",
        "job",
        "job",
        "end",
    ]

    copy = make_project("copy")
    shutil.copytree(sales.root, copy.root, ignore=shutil.ignore_patterns("urd.db", "log"))
    faults = {
        "".join(lines[:-2]): "cut off",
        "".join(lines[:2] + lines[3:]): "lost lines",
        "n\n1\n": "line 1: this is not JSON",
        backup.replace('"dev-1"', "1"): "line 3",
        backup.replace('"format": 1', '"format": 2'): "Upgrade",
        backup.replace('"number": 1', '"number": 2'): "does not follow",
        backup.replace('"method": "read"', '"method": "other"'): "dev-0 is not the job",
    }
    for text, message in faults.items():
        assert message in copy.ax("urd", "--import", copy.write("backup", text), code=1).err
    assert copy.ax("urd", "--export").out.count("\n") == 2
    path = copy.write("backup", b"\xef\xbb\xbf" + backup.replace("\n", "\r\n").encode())
    assert copy.ax("urd", "--import", path).out == "Added 2 entries, 1 ghost and 1 table version.\n"
    assert copy.ax("urd", "--import", path).out == "Added 0 entries, 0 ghosts and 0 table versions.\n"
    assert copy.ax("urd", "--export").out == backup
    assert copy.ax("urd", "--truncate", "sales/2024-01").out.splitlines()[:3] == [
        *("sales: hid 2 entries.", "But the rows of 2 entries cannot be built again:"),
        "    sales/2024-01: builds.build no longer builds it",
    ]

    shutil.rmtree(copy.root / "workdirs")
    assert "lack 3 jobs" in copy.ax("urd", "--import", path).err
    assert copy.build().jobs == ["dev-4"]
    assert copy.ax("table").out.startswith("t  version 2  dev-4  1 row")
