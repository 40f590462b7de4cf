"""Running a whole command: for its time, its answer or its memory."""

import hashlib
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# Reduces a command's lines of output to something that is equal when the answers are the same.
# A false value means that there was no answer.
Answer = Callable[[Iterable[bytes]], object]

# Installed programs have their bytecode cached and their output buffered, so these must too.
ENVIRONMENT = {
    name: value for name, value in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
}


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Command:
    arguments: Sequence[str | Path]
    folder: Path

    def __str__(self) -> str:
        return shlex.join(map(str, self.arguments))

    def run(self) -> float:
        """The seconds that it took, with its output discarded."""
        started = time.perf_counter()
        with self._running(subprocess.DEVNULL):
            pass
        return time.perf_counter() - started

    def answer(self, reduce: Answer) -> object:
        with self._running(subprocess.PIPE) as process:
            assert process.stdout
            return reduce(iter(process.stdout))

    def peak_memory(self, server: int | None = None) -> int:
        """The most resident bytes seen at once in the command, the process `server` and their descendants.

        It is sampled, and a page that several processes share counts once for each.
        """
        peak = 0
        with self._running(subprocess.DEVNULL) as process:
            while process.poll() is None:
                peak = max(peak, _resident_bytes({process.pid, server or process.pid}))
        if server and not _resident_bytes({server}):
            raise BenchmarkError(f"The server was replaced while {self} ran, so its memory went unmeasured.")
        return peak

    @contextmanager
    def _running(self, stdout: int) -> Iterator[subprocess.Popen[bytes]]:
        with tempfile.TemporaryFile() as errors:
            with subprocess.Popen(
                self.arguments, cwd=self.folder, env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=stdout, stderr=errors
            ) as process:
                yield process
            if process.returncode:
                errors.seek(0)
                raise BenchmarkError(
                    f"{self} exited with {process.returncode} in {self.folder}:\n{errors.read().decode()}"
                )


def lines_in_any_order(lines: Iterable[bytes]) -> tuple[int, int] | None:
    count = total = 0
    for line in lines:
        count += 1
        total += int.from_bytes(hashlib.blake2b(line, digest_size=16).digest())
    return (count, total) if count else None


def lines_starting(prefix: str) -> Answer:
    """For a build script, which prints its answer among the lines about its jobs."""
    return lambda lines: [line.rstrip() for line in lines if line.startswith(prefix.encode())]


def _resident_bytes(roots: set[int]) -> int:
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="])
    processes = [tuple(map(int, line.split())) for line in listing.splitlines()]
    family = set(roots)
    while children := {pid for pid, parent, _ in processes if parent in family} - family:
        family |= children
    return 1024 * sum(kibibytes for pid, _, kibibytes in processes if pid in family)
