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
    def prepare(): ctypes.CDLL('libgomp.so.1').GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
    analysis = prepare
"""
POOL = """
    from concurrent.futures import ThreadPoolExecutor
    pool = ThreadPoolExecutor(1)
    def prepare(): pool.submit(int).result()
    analysis = prepare
"""


@pytest.mark.parametrize("code", [POLARS, OPENMP, POOL], ids=["polars", "openmp", "pool"])
def test_threads_that_prepare_started_are_an_error_and_no_hang(warm_project, code):
    if code == OPENMP and not ctypes.util.find_library("gomp"):
        pytest.skip("OpenMP is not installed")
    assert "Threads do not carry over" in failure(build, warm_project, code)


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
