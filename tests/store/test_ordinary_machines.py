"""A limit on address space, a project that a group shares, and macOS's way of syncing."""

import errno
import fcntl
import os
import re
import resource
import stat
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from accel.script.client import ask_daemon
from accel.store import durable

SCRIPT = """
    rows = urd.build('csvimport', filename='a.csv')
    urd.publish('counted', urd.build('sql', query='SELECT count(*) AS n FROM t', inputs={'t': rows}))
"""

# Permissions do not stop root, so it gives up being root once Accel is imported.
AS_ANOTHER_USER = """
import os
from accel.base.errors import UserError
from accel.base.project import load_project
from accel.cache.verifying import verify
from accel.store.store import Store, stored_objects
from accel.urd import log

project = load_project('.')
store, workdir = Store(project), project.workdirs['dev']
if os.getuid() == 0:
    os.setuid(61002)
looks = store.all_jobs, lambda: store.has_job('dev-0'), lambda: stored_objects(workdir), lambda: log.locate(project)
for look in *looks, lambda: verify(Store(project._replace(workdirs={'own': 'own'}))):
    try:
        look()
    except UserError as error:
        print(error)
"""


def test_a_group_takes_turns_under_a_limit_on_address_space(make_project, wait_until):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))

    project = make_project()
    project.write("accel.toml", "")
    project.write("input/a.csv", "a\n1\n2\n")
    project.script(SCRIPT)
    project.root.chmod(0o775)
    result = project.finish(project.start("run", preexec_fn=limit, umask=0o022))
    assert (result.code, result.err) == (0, "")
    with project.start("board", "--port", "0", preexec_fn=limit) as board:
        try:
            address = re.search(r"http://\S+", board.stdout.readline().decode())[0]
            with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(address) as page:
                assert "counted" in page.read().decode()
        finally:
            board.terminate()

    workdirs = project.root / "workdirs"
    rewritten = [*workdirs.glob("urd.db/*.mdb"), workdirs / "urd.db/seal", *workdirs.glob("**/*.log")]
    shared = [*workdirs.glob("**/"), *rewritten, workdirs / "dev/log/urd.jsonl"]
    assert [path for path in shared if not path.stat().st_mode & stat.S_IWGRP] == []

    # By another path the project has another socket, as it has for another user.
    (other := project.root.with_name("link")).symlink_to(project.root)
    theirs = project.store.project._replace(root=str(other))
    with subprocess.Popen([sys.executable, "-m", "accel.daemon.server", other]) as daemon:
        try:
            wait_until(lambda: ask_daemon(theirs, {"op": "status"}))
            assert project.build().executed == []
            assert daemon.wait(60) == 0
        finally:
            daemon.kill()


def test_a_workdir_that_cannot_be_read_is_an_error(make_project):
    project = make_project()
    project.write("accel.toml", "workdirs = { own = 'own', dev = 'dev' }")
    project.write("own/objects/part.parquet", "").chmod(0)
    (project.root / "dev").mkdir(mode=0)
    try:
        said = subprocess.check_output([sys.executable, "-c", AS_ANOTHER_USER], cwd=project.root, text=True)
    finally:
        (project.root / "dev").rmdir()
    assert said.count("no permission to read dev") == 4
    assert "no permission to read own/objects/part.parquet" in said


@pytest.mark.parametrize(
    ("refusal", "expected"), [(0, ["full"]), (errno.ENOTSUP, ["full", "fsync"]), (errno.EIO, ["full", "error"])]
)
def test_macos_empties_the_drives_cache_where_it_can(tmp_path, monkeypatch, refusal, expected):
    def full_sync(descriptor, command):
        calls.append("full" if command == 51 else command)
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", full_sync)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    try:
        durable.write_file(str(tmp_path / "file"), b"data")
    except OSError:
        calls.append("error")
    assert calls == expected
