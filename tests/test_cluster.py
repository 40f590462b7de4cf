"""Jobs on Dask workers. The tests share one cluster, and the last ones take it apart."""

import os
import shutil
import signal
import socket
from pathlib import Path

import psutil
import pytest
from clusters import Cluster
from conftest import Project

from accel.build.client import ask_daemon
from accel.daemon.likeness import differences, expectations
from accel.daemon.planning import Plan
from accel.error import JobError, ServerError, UserError
from accel.identity.code import Code
from accel.identity.files import signature_of
from accel.identity.installation import ACCEL_FOLDER
from accel.project import load_project

SECRET = "hunter2-Zq81"

# Notes its process and the Dask worker above it, and waits to be let go.
WAITING = """
    import os, time, psutil
    options = {"notes": str}
    def synthesis(job):
        with job.open("half", "a") as file:
            file.write("once")
        job.progress(3, 7)
        os.mkdir(f"{options.notes}/{os.getpid()}-{psutil.Process().parent().ppid()}")
        while not os.path.exists(f"{options.notes}.go"):
            time.sleep(0.02)
        return open("half").read()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, wait_until):
    cluster = Cluster(tmp_path_factory.mktemp("dask"))
    try:
        cluster.add_worker("first")
        cluster.add_worker("second")
        wait_until(cluster.is_ready)
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="module")
def remote(cluster, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("remote").resolve())
    project.write("accel.toml", f'slices = 2\nexecutor = "{cluster.address}"\n')
    (project.root / "input").mkdir()
    project.method("waiting", WAITING)
    yield project
    project.stop()


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("local").resolve())
    project.write("accel.toml", "slices = 2\n")
    yield project
    project.stop()


@pytest.fixture
def start_waiting(remote, tmp_path, wait_until):
    """Returns `ax run`, the job's process and its Dask worker's."""

    def start():
        (notes := tmp_path / "notes").mkdir()
        remote.script(f"print(urd.build('waiting', notes={str(notes)!r}).load())")
        run = remote.start("run")
        return run, *map(int, wait_until(lambda: os.listdir(notes))[0].split("-"))

    return start


def daemon_of(project):
    return psutil.Process(ask_daemon(project.store.project, {"op": "status"})["pid"])


def staged(project):
    return [name for name in project.workdir_entries() if name.startswith(".staging")]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def facts(project, job):
    record = project.store.record(job)
    return record.key, record.content, record.reads, record.settings, list(record.memos.values())


def test_jobs_equal_the_local_ones(remote, local):
    found = []
    for project in (remote, local):
        project.write("input/a.csv", "n,word\n" + "".join(f"{n},w{n % 7}\n" for n in range(500)))
        project.write("input/rate.txt", "3")
        # More levels than the cluster has threads.
        project.method(
            "nested",
            """
            from accel import subjobs
            options = {"depth": 3}
            datasets = ("source",)
            def synthesis(job):
                if options.depth:
                    return subjobs.build("nested", depth=options.depth - 1, source=datasets.source).load()
                return sum(datasets.source.iterate(None, "n")) * int(job.open_input("rate.txt").read())
            """,
        )
        first = project.urd.build("csvimport", filename="a.csv", types="auto")
        chained = project.urd.build("csvimport", filename="a.csv", types="auto", previous=first)
        assert not any(project.store.record(chained).memos.values())
        nested = project.urd.build("nested", source=first)
        assert project.urd.build("nested", source=first) == nested
        project.write("input/rate.txt", "4")
        changed = project.urd.build("nested", source=first)
        assert (nested.load(), changed.load()) == (124750 * 3, 124750 * 4)
        found.append([facts(project, job) for job in (first, chained, nested, changed)])
    assert found[0] == found[1]
    assert not [it for it in daemon_of(remote).net_connections() if it.status == psutil.CONN_LISTEN]
    assert not [it for it in daemon_of(local).memory_maps() if "tornado" in it.path]
    assert [it for it in daemon_of(remote).memory_maps() if "tornado" in it.path]


def test_each_job_has_a_fresh_process_under_a_worker(remote, cluster):
    remote.method(
        "where",
        """
        import os, psutil
        options = {"n": 0}
        def synthesis():
            return os.getpid(), psutil.Process().parent().ppid()
        """,
    )
    places = [remote.urd.build("where", n=n).load() for n in range(3)]
    assert len({pid for pid, _ in places}) == 3
    assert {worker for _, worker in places} <= cluster.pids


@pytest.mark.parametrize(("line", "shown"), [("1 / 0", "ZeroDivisionError"), ("os._exit(7)", "status 7")])
def test_a_failure_reads_as_it_does_locally(remote, line, shown):
    remote.method("failing", f"import os\ndef synthesis():\n    {line}\n")
    with pytest.raises(JobError, match=f"(?s)failed in synthesis.*{shown}"):
        remote.urd.build("failing")
    assert not staged(remote)


def test_secrets_stay_out_of_dasks_logs(remote, cluster):
    remote.method(
        "secretive",
        """
        import os
        from accel import subjobs
        options = {"token": str, "inner": False}
        secret_options = ("token",)
        def synthesis():
            if options.inner:
                return options.token == os.environ["A_TOKEN"]
            return subjobs.build("secretive", token=options.token, inner=True).load()
        """,
    )
    remote.environment["A_TOKEN"] = SECRET
    assert remote.build(f"print(urd.build('secretive', token={SECRET!r}).load())").printed == ["True"]
    assert "queue_put" in cluster.logs
    assert SECRET not in cluster.logs


@pytest.mark.parametrize("how", ["ctrl-c", "abort"])
def test_stopping_a_build_stops_the_remote_process(remote, start_waiting, wait_until, how):
    run, pid, _ = start_waiting()
    status = {"op": "status"}
    wait_until(lambda: ask_daemon(remote.store.project, status)["runs"][0]["activity"][0]["progress"] == [3, 7, "rows"])
    if how == "abort":
        remote.ax("abort")
    else:
        run.send_signal(signal.SIGINT)
    assert remote.finish(run).code
    assert is_gone(pid)
    assert not staged(remote)


def test_a_killed_daemon_takes_its_remote_process_along(make_project, remote, cluster, tmp_path, wait_until):
    project = make_project()
    project.write("accel.toml", f'executor = "{cluster.address}"\n')
    project.method("waiting", WAITING)
    (notes := tmp_path / "notes").mkdir()
    project.script(f"urd.build('waiting', notes={str(notes)!r})")
    run = project.start("run")
    pid = int(wait_until(lambda: os.listdir(notes))[0].split("-")[0])
    daemon_of(project).kill()
    assert project.finish(run).code
    wait_until(lambda: is_gone(pid))


def test_what_differs_on_a_worker_is_named(local, tmp_path):
    file = local.write("input/seen.txt", "a")
    code = Code("methods.a_x")
    plan = Plan("x", code, {}, [], {}, {str(file): signature_of(str(file))}, "", False, {}, set())
    expected = expectations(local.store.project, plan)
    assert not list(differences(expected))
    for change, shown in [
        ({"python": "2.7"}, "but the daemon has 2.7"),
        ({"packages": {"pyarrow": "1.0"}}, "but the daemon has 1.0"),
        ({"packages": {"not-installed": "1.0"}}, "has no not-installed"),
        ({"folders": {str(tmp_path / "absent"): 1}}, "does not share the folder"),
        ({"folders": {str(tmp_path): local.root.stat().st_ino}}, "does not share the folder"),
        ({"modules": {"json": "/elsewhere/json.py"}}, "would not import json"),
        ({"files": {str(file): signature_of(str(tmp_path))}}, "sees another"),
    ]:
        (problem,) = differences(expected | change)
        assert shown in problem


def test_a_bad_executor_is_refused(project):
    project.write("accel.toml", 'executor = "dask"\n')
    with pytest.raises(UserError, match="executor must be"):
        load_project(str(project.root))


def test_without_dask_the_install_command_is_given(project, tmp_path):
    (tmp_path / "distributed.py").write_text("raise ModuleNotFoundError('distributed')")
    project.environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with socket.create_server(("127.0.0.1", 0)) as ours:
        project.write("accel.toml", f'executor = "tcp://127.0.0.1:{ours.getsockname()[1]}"\n')
        project.method("nothing", "def synthesis(): pass")
        assert "pip install 'accel-build[dask]'" in project.build("urd.build('nothing')", code=1).err


def test_a_job_outlives_its_worker(remote, cluster, start_waiting, tmp_path, wait_until):
    run, pid, worker = start_waiting()
    (lost,) = (name for name in remote.workdir_entries() if (remote.root / "workdirs/dev" / name).is_symlink())
    cluster.kill_worker(worker)
    wait_until(lambda: is_gone(pid) and len(os.listdir(tmp_path / "notes")) == 2)
    (tmp_path / "notes.go").touch()
    result = remote.finish(run)
    assert (result.code, result.printed) == (0, ["once"])
    assert lost not in remote.workdir_entries()
    assert not staged(remote)
    remote.ax("verify")


def test_a_worker_with_other_code_runs_nothing(remote, cluster, tmp_path, wait_until):
    for pid in cluster.pids:
        cluster.kill_worker(pid)
    other = Path(shutil.copytree(ACCEL_FOLDER, tmp_path / "accel"))
    (other / "extras.py").write_text("")
    cluster.add_worker("other", PYTHONPATH=str(tmp_path))
    remote.method("nothing", "def synthesis(): pass")
    with pytest.raises(ServerError, match=r"The Dask worker tcp://127\.0\.0\.1:\d+ runs other code of Accel"):
        remote.urd.build("nothing")
    assert not staged(remote)


def test_an_unreachable_scheduler_is_named(remote, cluster):
    address = cluster.address
    cluster.stop()
    remote.method("nothing", "def synthesis(): pass")
    # The port stays ours, with nothing listening.
    with socket.socket() as ours:
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ours.bind(("127.0.0.1", int(address.rpartition(":")[2])))
        with pytest.raises(ServerError, match=f"scheduler at {address} cannot be reached"):
            remote.urd.build("nothing")
    assert not staged(remote)
