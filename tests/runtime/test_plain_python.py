"""A job acts as plain Python would: in what it inherits, how its method is loaded, and how it ends."""

import gzip
import os
import resource
import signal
import stat
import zipfile
from datetime import datetime
from pathlib import Path

import pytest
from method_runs import build, dataset, failure, synthesis

from accel.base.errors import BuildError, JobError

SURROUNDINGS = """
    import os, resource, signal
    def synthesis():
        os.mkdir('folder'); open('folder/file', 'w').close()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else 1
        ignores = signal.getsignal(signal.SIGUSR1) == signal.SIG_IGN
        return resource.getrlimit(resource.RLIMIT_NOFILE), os.nice(0), cores, ignores
"""


def test_a_job_has_the_limits_and_umask_of_the_run_that_asked(project):
    def run(umask, files, nice, narrow=False):
        def enter():
            os.umask(umask)
            os.nice(nice)
            resource.setrlimit(resource.RLIMIT_NOFILE, files)
            signal.signal(signal.SIGUSR1, signal.SIG_IGN if nice else signal.SIG_DFL)
            if narrow and hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

        result = project.finish(project.start("run", preexec_fn=enter))
        folder = project.root / "workdirs/dev" / result.jobs[0]
        modes = {stat.S_IMODE(path.stat().st_mode) for path in [folder, *folder.rglob("*")]}
        assert modes == {0o777 & ~umask, 0o666 & ~umask}
        cores = 1 if narrow or not hasattr(os, "sched_getaffinity") else len(os.sched_getaffinity(0))
        assert result.printed == [str((files, os.nice(0) + nice, cores, False))]

    project.method("looks", SURROUNDINGS)
    project.script("print(urd.build('looks', force_build=True).load())")
    run(0o077, (100, 200), 2, narrow=True)
    run(0o022, (150, 300), 0)
    run(0o027, (120, 250), 1, narrow=True)


def test_variables_that_a_caller_sets_reach_its_jobs(warm_project, monkeypatch):
    warm_project.method("shade", "import os\ndef synthesis(): return os.environ.get('SHADE', '')")
    warm_project.method("inherits", "from accel import build\ndef synthesis(): return build('shade').load()")
    warm_project.method(
        "sets", "import os, accel\ndef synthesis(): os.environ['SHADE'] = 'own'; return accel.build('shade').load()"
    )
    warm_project.method("default", "import os\noptions = {'x': os.getenv('SHADE', '')}\nsynthesis = lambda: options.x")
    urd, setters = warm_project.urd, set()
    for shade in ("red", "blue", ""):
        monkeypatch.setenv("SHADE", shade) if shade else monkeypatch.delenv("SHADE")
        assert [urd.build(name).load() for name in ("shade", "inherits", "default")] == [shade] * 3
        setters.add(urd.build("sets"))
    assert [job.load() for job in setters] == ["own"]


def test_variables_that_are_read_at_start_take_effect(warm_project, monkeypatch, tmp_path):
    threads = "import os\n{}\nimport pyarrow\ndef synthesis(): return pyarrow.cpu_count()"
    assert build(warm_project, threads.format("os.environ['OMP_NUM_THREADS'] = '5'")).load() == 5
    warm_project.method("temporary", "import tempfile\ndef synthesis(): return tempfile.gettempdir()")
    # More than are kept.
    for number in range(5):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.setenv("TMPDIR", str(folder))
        assert warm_project.urd.build("temporary", force_build=True).load() == str(folder)


def test_top_level_code_has_the_jobs_options(warm_project):
    code = """
        options = {'n': 1, 'gone': 0}
        FIRST = options['n']
        options.update(n=2, m=3)
        options['k'] = 4
        del options['gone']
        options = {**options, 'j': 5}
        class Settings: total = sum(options.values())
        def synthesis(m=options['m']): return FIRST, m, Settings.total, options.k
    """
    assert build(warm_project, code, n=10, m=20, k=30).load() == (10, 20, 65, 30)
    with pytest.raises(BuildError, match="Read the job's options in a stage"):
        build(warm_project, "options = {'n': int}\nTWICE = options['n'] * 2\ndef synthesis(): pass", n=1)
    with pytest.raises(JobError, match="always_run cannot depend on"):
        build(warm_project, "options = {'live': False}\nalways_run = options['live']\ndef synthesis(): pass", live=True)


def test_new_interpreters_have_the_jobs_options_and_inputs(warm_project):
    warm_project.method(
        "spawns",
        """
        import multiprocessing
        options = {'n': 1}
        jobs = ('earlier',)
        TWICE = 2 * options['n']
        def work(): return options.n, TWICE, jobs.earlier.load()
        def analysis(sliceno):
            with multiprocessing.get_context(['spawn', 'forkserver'][sliceno]).Pool(1) as pool:
                return pool.apply(work)
        def synthesis(analysis_res): return list(analysis_res)
        """,
    )
    earlier = synthesis(warm_project, "return 'earlier'")
    assert warm_project.urd.build("spawns", n=7, earlier=earlier).load() == [(7, 14, "earlier")] * 2


def test_slices_draw_their_own_numbers_after_prepare_has_drawn(warm_project):
    code = """
        import numpy, random
        def analysis(): return numpy.random.random(), numpy.random.normal(), random.random()
        prepare = analysis
        def synthesis(analysis_res): return {number for drawn in (*analysis_res, analysis()) for number in drawn}
    """
    assert len(build(warm_project, code).load()) == 9


LEAVING = """
    import atexit, ctypes, gzip, multiprocessing, os, subprocess, threading, zipfile
    from concurrent.futures import ThreadPoolExecutor
    from time import sleep
    def late(name):
        sleep(0.1)
        with open(name, 'w') as file: file.write('whole')
    def leave(prefix, writer):
        global plain, packed, archive, executor, piped, pool
        pool = multiprocessing.get_context('fork').Pool(1)
        multiprocessing.get_context('fork').Process(target=late, args=[prefix + 'process']).start()
        (plain := open(prefix + 'plain', 'w')).write('whole')
        (packed := gzip.open(prefix + 'gzip', 'wt')).write('whole')
        (archive := zipfile.ZipFile(prefix + 'zip', 'w')).writestr('member', 'whole')
        libc = ctypes.CDLL(None)
        libc.fopen.restype = ctypes.c_void_p
        libc.fputs(b'whole', ctypes.c_void_p(libc.fopen(prefix.encode() + b'native', b'w')))
        threading.Thread(target=late, args=[prefix + 'thread']).start()
        threading.Timer(0.1, writer.write, [1]).start()
        (executor := ThreadPoolExecutor()).submit(late, prefix + 'executor')
        atexit.register(late, prefix + 'atexit')
        subprocess.Popen(f'sleep 0.3; printf whole > {prefix}child', shell=True)
        (piped := subprocess.Popen(f'cat > {prefix}piped', shell=True, stdin=subprocess.PIPE)).stdin.write(b'whole')
        if os.path.exists('/proc/self'): os.system(f'(sleep 0.6; printf whole > {prefix}background) &')
        else: late(prefix + 'background')
    def prepare(job): return job.datasetwriter(columns={'a': 'int64'})
    def analysis(sliceno, prepare_res): leave(f'{sliceno}-', prepare_res)
    def synthesis(job): leave('own-', job.datasetwriter(name='own', columns={'a': 'int64'}))
"""


def test_what_a_method_leaves_running_or_open_is_finished_first(warm_project):
    job = build(warm_project, LEAVING)
    readers = {
        "gzip": lambda path: gzip.decompress(path.read_bytes()),
        "zip": lambda path: zipfile.Path(path, "member").read_bytes(),
    }
    found = {
        name: readers.get(name.partition("-")[2], Path.read_bytes)(Path(job.filename(name))) for name in job.files()
    }
    assert len(found) == 33 and found == dict.fromkeys(found, b"whole")
    assert [link.shape[1] for link in job.datasets] == [2, 1]
    assert not job.output() and build(warm_project, LEAVING) == job


def test_what_prepare_left_open_is_closed_only_once(warm_project):
    code = """
        import atexit, gzip, subprocess
        def prepare():
            global child
            child = subprocess.Popen('cat', stdin=subprocess.PIPE, stdout=open('copy', 'w'))
            atexit.register(print, 'once')
            return gzip.open('log', 'wt')
        def analysis(): pass
        def synthesis(prepare_res): prepare_res.write('whole'); child.stdin.write(b'alive')
    """
    job = build(warm_project, code)
    assert gzip.decompress(Path(job.filename("log")).read_bytes()) == b"whole" and job.output() == "once\n"
    assert Path(job.filename("copy")).read_text() == "alive"


def test_a_daemon_thread_cannot_write_after_the_files_are_hashed(warm_project):
    code = """
        import threading
        def forever(file):
            while True: file.write(b'.')
        def synthesis(): threading.Thread(target=forever, args=[open('dots', 'wb', 0)], daemon=True).start()
    """
    job = build(warm_project, code)
    with job.open("dots") as file:
        assert set(file.read()) <= {"."}


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_a_job_whose_file_was_changed_is_not_reused_or_built_on(warm_project, size):
    code = f"open('report', 'w').write('x' * {size})"
    job = synthesis(warm_project, code)
    job.link_result("report")
    (link := warm_project.root / "results/report").touch()
    assert synthesis(warm_project, code) == job
    before = link.stat()
    link.write_text("y" * size)
    os.utime(link, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(JobError, match="has been changed since"):
        build(warm_project, "jobs = ('a',)\ndef synthesis(): return open(jobs.a.filename('report')).read()", a=job)
    again = synthesis(warm_project, code)
    assert again != job
    os.unlink(again.filename("report"))
    assert synthesis(warm_project, code) not in (job, again)


def test_values_can_be_written_by_name(warm_project):
    start = "writer = job.datasetwriter(columns={'b': 'int64', 'self': 'json'})\n"
    job = synthesis(warm_project, start + "writer.write(self=[1], b=2); writer.write(3, self=[4])")
    assert list(job.dataset().iterate(None)) == [(2, [1]), (3, [4])]
    for call, problem in [("b=1", "missing"), ("1, b=1, self=2", "twice"), ("1, 2, c=3", "no such column")]:
        assert problem in failure(synthesis, warm_project, start + f"writer.write({call})")


def test_later_stages_read_what_prepare_wrote(warm_project):
    code = """
        def prepare(job):
            writer = job.datasetwriter(columns={'a': 'int64'}, name='lookup')
            write = writer.get_split_write()
            write(1); write(2)
            return write
        def analysis(sliceno, job): return list(job.dataset('lookup').iterate(sliceno, 'a'))
        def synthesis(job, analysis_res, prepare_res):
            seen = analysis_res.merge_auto(), job.dataset('lookup').shape
            prepare_res(3)
            return seen
    """
    job = build(warm_project, code)
    assert job.load() == ([1, 2], (1, 2)) and list(job.dataset("lookup").iterate(None, "a")) == [1, 2, 3]
    assert "has not finished" in failure(build, warm_project, code.replace("return seen", "job.dataset('lookup')"))


def test_a_date_serves_as_a_datetime(warm_project):
    code = "options = {'since': datetime}\ndef synthesis(): return options.since"
    midnight = datetime(2024, 5, 6)
    assert build(warm_project, code, since=midnight.date()).load() == midnight


def test_a_link_cannot_take_the_name_of_an_open_writer_or_a_file(warm_project):
    source = dataset(warm_project, {"a": [1]})
    code = "writer = job.datasetwriter(columns={'a': 'int64'}); datasets.source.link_to_here(); writer.discard()"
    assert "already has a dataset 'default'" in failure(synthesis, warm_project, code, source=source)
    code = "jobs = ('a',)\ndef synthesis(job): job.save(2); jobs.a.link_to_here()"
    assert "already has a file" in failure(build, warm_project, code, a=synthesis(warm_project, "return 1"))
