"""A slice that waits for threads which its fork left behind fails, whatever the library."""

import ctypes.util
import os
import subprocess
import sys

import pytest
from method_runs import build, failure

from accel.runtime.deadlocks import Watch

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/syscall"), reason="needs Linux to see what threads do")

POLARS = """
    import polars as pl
    def prepare(): return pl.DataFrame({'a': range(100_000)}).group_by('a').len()
    def analysis(prepare_res): return prepare_res.group_by('len').agg(pl.col('a').sum())
"""
OPENMP = """
    import ctypes
    def prepare():
        openmp, members = ctypes.CDLL('libgomp.so.1'), set()
        openmp.GOMP_parallel(ctypes.CFUNCTYPE(None)(lambda: members.add(openmp.omp_get_thread_num())), None, 2, 0)
        return [len(members)]
    analysis = prepare
    def synthesis(analysis_res): return analysis_res.merge_auto() + prepare()
"""
POOL = """
    from concurrent.futures import ThreadPoolExecutor
    pool = ThreadPoolExecutor(1)
    def prepare(): pool.submit(int).result()
    analysis = prepare
"""


@pytest.mark.parametrize("code", [POLARS, POOL], ids=["polars", "pool"])
def test_threads_that_prepare_started_are_an_error_and_no_hang(warm_project, code):
    assert "Threads do not carry over" in failure(build, warm_project, code)


@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="OpenMP is not installed")
def test_openmp_works_in_every_stage(warm_project):
    assert build(warm_project, OPENMP).load() == [2, 2, 2]


def test_a_slice_may_wait_for_its_own_threads_and_for_other_processes(warm_project):
    code = """
        import multiprocessing, threading
        from time import sleep
        def prepare(): threading.Thread(target=sleep, args=[60], daemon=True).start()
        def analysis(sliceno):
            forking = multiprocessing.get_context('fork')
            later = forking.Process if sliceno else threading.Thread
            done = (forking if sliceno else threading).Semaphore(0)
            later(target=lambda: (sleep(0.7), done.release())).start()
            return [done.acquire()]
        def synthesis(analysis_res): return analysis_res.merge_auto()
    """
    assert build(warm_project, code).load() == [True, True]


def test_a_wait_beside_a_thread_that_may_wake_is_only_suspect(wait_until):
    code = "import threading as t; t.Timer(600, int).start(); t.Event().wait()"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            watch = Watch(process.pid)
            wait_until(watch.has_turned_suspect)
            assert not watch.is_deadlocked()
        finally:
            process.kill()


# As on macOS, and with less patience.
WITHOUT_PROC = """
    import accel.runtime.deadlocks as deadlocks, polars as pl
    def missing(path, *arguments, **keywords): raise FileNotFoundError(path)
    deadlocks.open, deadlocks._thread_ids, deadlocks._LOOKS_UNTIL_SUSPECT = missing, lambda pid: [], 1
"""


def test_without_proc_a_hanging_slice_is_named_also_in_a_log(warm_project):
    warm_project.method("hangs", WITHOUT_PROC + POLARS)
    warm_project.script("urd.build('hangs')", "build_hangs")
    with warm_project.start("run", "hangs") as run:
        line = run.stderr.readline().decode()
        run.terminate()
    assert line.startswith("hangs: Slice") and "do not carry over" in line
