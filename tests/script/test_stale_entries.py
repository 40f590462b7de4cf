"""A run fails while it relies on a stale entry, and a correct daily run does not."""

import shutil
import time

import pytest

from accel.cache.entries import judge
from accel.cache.freshness import freshness_now
from accel.cache.reasons import Kind
from accel.urd import lists
from accel.urd.database import Database

READ = """
options = {'filename': '', 'factor': 1}
jobs = ('previous', 'source')
def synthesis(job):
    own = int(job.open_input(options.filename).read()) if options.filename else 0
    return options.factor * own + sum(other.load() for other in (jobs.previous, jobs.source) if other)
"""
PICK = """
import glob, os
def synthesis(job):
    return [open(path).read() for path in glob.glob(f"{job.input_directory}/parts/{os.environ['DAY']}-*")]
"""
TRACK = """
import os
for name in sorted(os.listdir(urd.info.input_directory)):
    if not urd.peek('days', name):
        urd.begin('days', name)
        urd.build('read', filename=name, factor=1)
        urd.finish('days')
"""
SUM = """
for day in urd.since('days', urd.peek_latest('sum').timestamp):
    if day != 4:
        urd.begin('sum', day)
        urd.build('read', source=urd.get('days', day).joblist[0], previous=urd.latest('sum').joblist.get(0))
        urd.finish('sum')
print('sum', urd.peek_latest('sum').joblist[0].load())
"""


def states(project):
    """What `ax urd --stale` says of each entry, and its advice."""
    return project.ax("urd", "--stale").out.replace(f"{project.root}/", "")


def test_a_stale_entry_fails_runs_until_it_is_rebuilt_or_accepted(project, make_project):
    project.method("read", READ)
    project.script(TRACK, "build_track")
    project.script(SUM, "build_sum")
    project.script("print(urd.peek('days', 1).joblist[0].load())", "build_first")
    project.script("urd.peek_latest('sum'); raise SystemExit", "build_last")
    for day in 1, 3, 4, 5:
        project.write(f"input/{day}", str(day))
    assert "sum 9" in project.ax("run", "track", "sum").out

    project.write("input/2", "2")
    assert "ax urd --stale sum" in project.ax("run", "track", "sum", code=1).err
    assert states(project).splitlines() == [
        *("sum/3  (stale)", "    days/2 arrived after it was built"),
        *("sum/5  (stale)", "    it was built on sum/3, which is stale"),
        "To build them again: ax urd --truncate sum/3, then ax run.",
        "To keep them as they are: ax urd --accept sum",
    ]
    project.ax("urd", "--truncate", "sum/3")
    assert "sum 11" in project.ax("run", "sum").out

    project.write("input/3", "30")
    result = project.ax("run", "first", "last", code=1)
    assert "builds.build_last" in result.out and result.err.startswith("1 urd entry is stale")
    assert project.ax("urd", "--accept", "days/3").out == "Accepted 1 entry, until something else changes.\n"
    project.ax("run", "track", "sum", "last")

    copy = make_project("copy")
    shutil.copytree(project.root, copy.root, ignore=shutil.ignore_patterns("urd.db", "log"))
    copy.ax("urd", "--import", copy.write("backup", project.ax("urd", "--export").out))
    assert copy.ax("urd", "days/").out == "1\n2\n3  (accepted)\n4\n5\n"
    copy.write("input/3", "31")
    (copy.root / "input/5").unlink()
    assert copy.ax("urd").out == "days  (2 of 5 stale)\nsum  (2 of 4 stale)\n"
    assert "But the rows of 1 entry cannot be built again:\n    days/5: file input/5 is gone\n" in states(copy)

    project.script(TRACK.replace("factor=1", "factor=2") + "print('done')", "build_track")
    project.ax("run", "track", code=1)
    assert states(project).count("the calls in builds.build_track that built it have changed") == 5
    project.ax("urd", "--accept", "days")
    project.script(TRACK.replace("factor=1", "factor=2"), "build_track")
    project.ax("run", "track", "sum")
    (project.root / "builds/build_track.py").unlink()
    project.script(TRACK.replace("factor=1", "factor=3"), "build_renamed")
    project.ax("run", "renamed", code=1)


def test_inputs_count_but_snapshots_are_history(project):
    project.method("read", READ)
    project.method("ask", "import os\nalways_run = True\ndef synthesis(): return os.urandom(8)")
    project.method("pick", PICK)
    project.method("rows", "options = {'day': ''}\ndatasets = ('source',)\ndef synthesis(): pass")
    project.script("""
        import os
        day = os.environ['DAY'] = max(urd.flags)
        rates = urd.build('read', filename='rates')
        urd.publish('all', urd.build('csvimport', filename='today.csv', previous=urd.table('all')))
        steps = {
            'priced': lambda: urd.build('read', filename=day, source=rates),
            'kept': lambda: urd.build('read', filename='today', previous=urd.latest('kept').joblist.get(0)),
            'dated': lambda: urd.build('read', filename='today', factor=int(day)),
            'looked_up': lambda: urd.build('read', factor=int(day), source=rates),
            'picked': lambda: urd.build('pick'),
            'asked': lambda: urd.build('ask'),
            'reported': lambda: urd.build('rows', day='day ' + day, source=urd.table('all')),
            'both': lambda: (urd.build('read', filename=day), urd.build('read', filename='today')),
            'so_far': lambda: urd.build('csvimport', filename='all_*.csv'),
            'moved': lambda: (urd.build('read', filename='inbox' + day), os.remove('input/inbox' + day)),
            'peeked': lambda: urd.build('read', source=urd.peek('priced', day).joblist[0]),
        }
        for name, step in steps.items():
            if not urd.peek(name, day):
                urd.begin(name, day)
                step()
                urd.finish(name)
    """)

    def run_on(day, code=0):
        for name in day, "today", f"inbox{day}", f"parts/{day}-a":
            project.write(f"input/{name}", day)
        for name in "today", f"all_{day}":
            project.write(f"input/{name}.csv", f"n\n{day}\n")
        return project.ax("run", "-f", day, code=code)

    project.write("input/rates", "1")
    run_on("1")
    project.write("input/rates", "01")
    run_on("2")
    project.write("input/rates", "2")
    assert run_on("3", code=1).err.endswith("ax urd --stale looked_up peeked priced\n")
    assert "priced/2  (stale)\n    input dev-" in states(project)
    hidden = project.ax("urd", "--truncate", "priced/1", "kept/2", "asked/3").out
    assert "kept/2: it holds an earlier content of" in hidden and "what an outside source gave" in hidden
    project.write("input/parts/1-late", "")
    shown = states(project)
    assert "is no longer in priced/3" in shown and "picked/1  (stale)" in shown


@pytest.mark.parametrize(
    ("name", "days"), [("late/{}/{}{}.txt", ["2024-01-08", "2024-01-09", "2024-01-10"]), ("no{}", ["8", "9", "10"])]
)
def test_a_file_that_arrives_behind_the_latest_entry_makes_the_next_one_stale(warm_project, name, days):
    warm_project.method("read", READ)
    urd, store, path = warm_project.urd, warm_project.store, f"late{days[0]}"
    names = [name.format(*day.split("-")) for day in days]
    for day, filename in zip(days[::2], names[::2], strict=True):
        warm_project.write(f"input/{filename}", "1")
        urd.begin(path, day)
        urd.build("read", filename=filename)
        urd.finish(path)
    late = warm_project.write(f"input/{names[1]}", "1")
    warm_project.write(f"input/{names[1]}.part", "1")
    with Database.open(store.project).reading() as transaction:
        entries = list(lists.entries(transaction, path))
    found = [list(map(str, verdict.findings)) for verdict in judge(store, entries)]
    assert found == [[], [f"{late} arrived after it was built"]]


def test_entries_of_format_1_are_watched_from_their_next_run_on(project):
    project.method("read", READ)
    project.script(TRACK + SUM)
    for day in 1, 3:
        project.write(f"input/{day}", str(day))
    project.build()
    with Database.open(project.store.project).writing() as transaction:
        for entry in [*lists.entries(transaction, "days"), *lists.entries(transaction, "sum")]:
            lists.put(transaction, entry._replace(basis=lists.Basis()))
    project.build()
    project.write("input/2", "2")
    project.build(TRACK.replace("factor=1", "factor=2") + SUM, code=1)
    shown = states(project)
    assert "days/2 arrived after" in shown and shown.count("that built it have changed") == 2


def test_the_date_alone_makes_no_entry_stale(warm_project, monkeypatch):
    warm_project.method("of_today", "from datetime import date\ndef synthesis(): return date.today()")
    urd, store = warm_project.urd, warm_project.store
    urd.begin("of_today", 1)
    job = urd.build("of_today")
    urd.finish("of_today")
    later = time.time() + 2 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    with freshness_now(store) as freshness, Database.open(store.project).reading() as transaction:
        assert [reason.kind for reason in freshness.reasons_of(job)] == [Kind.DATE]
        entries = list(lists.entries(transaction, "of_today"))
    assert [verdict.findings for verdict in judge(store, entries)] == [[]]
