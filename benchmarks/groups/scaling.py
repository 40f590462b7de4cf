"""One more job, link or entry costs no more in a large project than in a new one.

The peer here is Accel itself, in a project that starts out empty.
"""

from benchmarks.harness import Bench
from benchmarks.projects import Project, accel_project

_JOBS = 10_000
_LENGTH = 1_000
_BATCH = 100
# Equal cost is 1. The floor leaves room for the noise of timing.
_FLOOR = 0.8

_METHOD = "options = {'n': 0}\n\ndef synthesis():\n    return options.n\n"
_LINK = """
    options = {'n': 0}
    datasets = ('previous',)

    def synthesis(job):
        job.datasetwriter(columns={'n': 'int64'}, previous=datasets.previous).get_split_write()(options.n)
"""
# Each script adds as many jobs as its flag says, with options that it has not used before.
_SCRIPT = """
    import time

    def main(urd):
        first, count = time.time_ns(), int(min(urd.flags))
        numbers = range(first, first + count)
        {work}
        print('answer', len(set(urd.joblist_all)))
"""
_WORK = {
    "fill": "urd.build_many(('value', {'n': n}) for n in numbers)",
    "jobs": "for n in numbers: urd.build('value', n=n)",
    "links": "for n in numbers: urd.publish('chain', urd.build('link', n=n, previous=urd.table('chain')))",
    "entries": (
        "for n in numbers: urd.begin('list', n); urd.latest('list'); urd.build('value', n=n); urd.finish('list')"
    ),
}


def measure(bench: Bench) -> None:
    large = bench.accel
    small = bench.enter_context(accel_project(bench.folder / "small"))
    for project in large, small:
        _write_scripts(project)
    for script, count in ("links", _LENGTH), ("entries", _LENGTH), ("fill", _JOBS - 2 * _LENGTH):
        large.ax("run", script, "-f", str(count)).run()

    def start_afresh(round_number: int) -> None:
        small.ax("run", "reset").run()

    for script, work in {
        "jobs": f"{_BATCH} more jobs beside {_JOBS:,}",
        "links": f"{_BATCH} more links and table versions after {_LENGTH:,}",
        "entries": f"{_BATCH} more urd entries after {_LENGTH:,}, with the check for stale ones",
    }.items():
        bench.compare(
            work,
            large.ax("run", script, "-f", str(_BATCH)),
            {"a new project": small.ax("run", script, "-f", str(_BATCH))},
            floor=_FLOOR,
            goal=1,
            prepare=start_afresh,
        )


def _write_scripts(project: Project) -> None:
    project.write("a_value.py", _METHOD)
    project.write("a_link.py", _LINK)
    for name, work in _WORK.items():
        project.write(f"build_{name}.py", _SCRIPT.format(work=work))
    project.write("build_reset.py", "def main(urd): urd.truncate('list', 0); urd.publish('chain', urd.build('link'))")
