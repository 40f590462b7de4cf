"""A real Dask scheduler and its workers on the loopback address."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

DASK = str(Path(sys.executable).with_name("dask"))
_SETTINGS = {
    "DASK_LOGGING__DISTRIBUTED": "debug",
    # These keep an idle process busy.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "1h",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
}


class Cluster:
    """Each worker has one thread. Everything logs all that it can."""

    def __init__(self, folder):
        self.folder = folder
        self.workers = {}
        self._file = folder / "scheduler.json"
        self._scheduler = self._start("scheduler", "scheduler", "--port=0", "--dashboard-address=127.0.0.1:0")

    def _start(self, name, *arguments, **environment):
        command = [DASK, *arguments, "--host=127.0.0.1", "--no-dashboard", f"--scheduler-file={self._file}"]
        environment |= _SETTINGS | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with open(self.folder / f"{name}.log", "w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env=os.environ | environment)

    def add_worker(self, name, **environment):
        options = ["--no-nanny", "--nthreads=1", "--memory-limit=0", "--dashboard-address=127.0.0.1:0"]
        self.workers[name] = self._start(name, "worker", *options, **environment)

    def is_ready(self):
        return all("Registered to" in (self.folder / f"{name}.log").read_text() for name in self.workers)

    @property
    def address(self):
        return json.loads(self._file.read_text())["address"]

    @property
    def pids(self):
        return {worker.pid for worker in self.workers.values()}

    @property
    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*.log"))

    @property
    def tasks(self):
        return set(re.findall(r"accel-dev-\d+-[0-9a-f]{16}", self.logs))

    def kill_worker(self, pid):
        name = next(name for name, worker in self.workers.items() if worker.pid == pid)
        _kill(self.workers.pop(name))

    def stop(self):
        for process in (*self.workers.values(), self._scheduler):
            _kill(process)


def _kill(process):
    process.kill()
    process.wait()
