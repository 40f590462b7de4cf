"""What Dask adds to the time of the same work, with its workers on this machine's own cores."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from accel.base.parallel import core_count
from benchmarks import taxi
from benchmarks.commands import ENVIRONMENT, BenchmarkError
from benchmarks.harness import Bench
from benchmarks.projects import accel_project

_JOBS = 50
_METHODS = {
    "a_double.py": "options = {'n': 0}\n\ndef synthesis():\n    return 2 * options.n\n",
    "a_count.py": """
        datasets = ('source',)

        def analysis(sliceno):
            return sum(kind == 'CASH' for kind in datasets.source.iterate(sliceno, 'Payment_Type'))

        def synthesis(analysis_res):
            return sum(analysis_res)
    """,
}


def measure(bench: Bench) -> None:
    taxi.write_trips(path := bench.folder / "trips.csv", rows=bench.rows)
    address = bench.enter_context(_dask(bench.folder))
    remote = bench.enter_context(accel_project(bench.folder / "remote", f'executor = "{address}"\n'))
    projects, importing = (remote, bench.accel), f"'csvimport', filename={str(path)!r}, types='auto'"

    def compare(work: str, answer: str) -> None:
        def start_afresh(round_number: int) -> None:
            for project in projects:
                project.collect_garbage("work")
                project.write("build_work.py", f"def main(urd): print('answer', {answer})")

        bench.compare(work, remote.ax("run", "work"), {"no Dask": bench.accel.ax("run", "work")}, prepare=start_afresh)

    compare("A typed import", f"urd.build({importing}).dataset().digest")
    for project in projects:
        for filename, source in _METHODS.items():
            project.write(filename, source)
        project.publish("trips", importing)
    compare("A row loop in slices", "urd.build('count', source=urd.table('trips')).load()")
    compare(f"{_JOBS} trivial jobs", f"[urd.build('double', n=n).load() for n in range({_JOBS})]")


@contextmanager
def _dask(folder: Path) -> Iterator[str]:
    """A scheduler and a worker for each core, on loopback. Gives the address."""
    file = folder / "scheduler.json"
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={file}"]
    commands = [["scheduler", "--port=0"], *[["worker", "--no-nanny", "--nthreads=1"]] * core_count()]
    with ExitStack() as stack:
        log = stack.enter_context(open(folder / "dask.log", "w"))
        processes = []
        for arguments in commands:
            command = [Path(sys.executable).with_name("dask"), *arguments, *local]
            process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        while (said := Path(log.name).read_text()).count("Registered to") < core_count():
            if any(process.poll() is not None for process in processes):
                raise BenchmarkError(f"Dask did not start:\n{said}")
            time.sleep(0.1)
        yield json.loads(file.read_text())["address"]
