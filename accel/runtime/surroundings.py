"""What a process would inherit from whoever asks for a job: variables, umask, limits, priority and cores.

A job is forked from a launcher instead, so each call carries these, and the job's process takes them on.
"""

import os
import re
import resource
import signal
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

# What the loader, the C library, Python and the libraries that launchers import read only once, as they start.
# A daemon serves only those with its own PYTHONPATH and PYTHONHOME.
_READ_AT_START = (
    "(LD|DYLD|GLIBC|MALLOC|MIMALLOC|LC|OPENSSL|OMP|GOMP|KMP|OPENBLAS|GOTO|MKL|BLIS|VECLIB|NPY|NUMPY|NUMEXPR|PANDAS"
    "|ARROW|PYARROW|DUCKDB|POLARS|RAYON|RUST|SCIPY|SKLEARN|JOBLIB|LOKY)_.*|PYTHON(?!PATH$|HOME$).*|MPL.*|MATPLOTLIBRC"
    "|LANG|LANGUAGE|TZ|TZDIR|TMPDIR|TEMP|TMP|HOME|XDG_(CACHE|CONFIG)_HOME"
)
# On a cluster, these belong to the installation on each machine.
_OF_THE_MACHINE = ("LD_", "DYLD_", "PYTHON")
_LIMITS = [name for name in dir(resource) if name.startswith("RLIMIT_")]
_LIFTED = ("RLIMIT_AS", "RLIMIT_CPU", "RLIMIT_DATA", "RLIMIT_FSIZE", "RLIMIT_NOFILE", "RLIMIT_NPROC")

_asking_for_umask = threading.Lock()
_last_umask = 0o077


class Allowance(NamedTuple):
    """`limits` has each resource's soft and hard one. `cores` is empty where the system does not tell."""

    umask: int
    limits: dict[str, list[int]]
    nice: int
    cores: list[int]
    groups: list[int]

    @classmethod
    def present(cls) -> "Allowance":
        return cls(
            umask=current_umask(),
            limits={name: list(resource.getrlimit(getattr(resource, name))) for name in _LIMITS},
            nice=os.getpriority(os.PRIO_PROCESS, 0),
            cores=sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [],
            groups=[os.getgid(), *sorted(os.getgroups())],
        )

    def adopt(self) -> None:
        """As far as this process may. Its launcher has the cores already."""
        os.umask(self.umask)
        for name in self.limits.keys() & _LIMITS:
            own = resource.getrlimit(kind := getattr(resource, name))
            if list(own) != self.limits[name]:
                soft, hard = (min(limit, own[1], key=_size) for limit in self.limits[name])
                with suppress(ValueError, OSError):
                    resource.setrlimit(kind, (soft, hard))
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, self.nice)

    def lifted(self) -> "Allowance":
        """For the daemon, whose work is also that of callers with higher soft limits."""
        limits = {name: [hard, hard] for name, (_, hard) in self.limits.items() if name in _LIFTED}
        return self._replace(limits=limits)

    def needs_new_daemon(self, *, is_idle: bool) -> bool:
        """Ask it in the daemon, which can raise neither its hard limits nor its priority, nor join a group.

        Nobody should wait for a slow build only to run at a higher priority.
        """
        own = Allowance.present()
        exceeds = any(_size(hard) > _size(own.limits[name][1]) for name, (_, hard) in self.limits.items())
        return exceeds or self.groups != own.groups or (is_idle and self.nice < own.nice)


def start_afresh(cores: list[int]) -> None:
    """For a launcher, which has inherited the cores and the signals of whoever started the daemon."""
    if cores and hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(0, cores)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Python itself ignores those two.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


def adopt_environment(environment: Mapping[str, str], current: Mapping[str, str]) -> None:
    for name in current.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment.items() - current.items())
    time.tzset()


def changes_since(environment: Mapping[str, str]) -> dict[str, str | None]:
    """What this process has done to its variables. One that it removed is None."""
    now = dict(os.environ)
    return dict.fromkeys(environment.keys() - now.keys()) | dict(now.items() - environment.items())


def with_changes(environment: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environment, **changes}.items() if value is not None}


@cache
def is_read_at_start(variable: str, *, is_remote: bool = False) -> bool:
    """Whether setting it in a forked process could come too late."""
    return bool(re.fullmatch(_READ_AT_START, variable)) and not (is_remote and variable.startswith(_OF_THE_MACHINE))


def _size(limit: int) -> float:
    return float("inf") if limit == resource.RLIM_INFINITY else limit


def current_umask() -> int:
    """It can be read only by setting it. Setting the last one seen does no harm to other threads."""
    global _last_umask
    with _asking_for_umask:
        _last_umask = os.umask(_last_umask)
        os.umask(_last_umask)
        return _last_umask
