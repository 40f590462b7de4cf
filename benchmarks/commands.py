"""What is timed: a whole command, or a call in this process."""

import hashlib
import os
import shlex
import subprocess
import tempfile
import time
from collections import deque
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
    exit_code: int = 0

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

    @contextmanager
    def _running(self, stdout: int) -> Iterator[subprocess.Popen[bytes]]:
        with tempfile.TemporaryFile() as errors:
            with subprocess.Popen(
                self.arguments, cwd=self.folder, env=ENVIRONMENT, stdin=subprocess.DEVNULL, stdout=stdout, stderr=errors
            ) as process:
                yield process
            if process.returncode != self.exit_code:
                errors.seek(0)
                raise BenchmarkError(
                    f"{self} exited with {process.returncode} in {self.folder}:\n{errors.read().decode()}"
                )


@dataclass(frozen=True)
class Call:
    """For a server that is running already, and for its peer. The function gives lines, as a command would."""

    function: Callable[[], Iterable[bytes]]

    def run(self) -> float:
        started = time.perf_counter()
        deque(self.function(), maxlen=0)
        return time.perf_counter() - started

    def answer(self, reduce: Answer) -> object:
        return reduce(self.function())


def lines_in_any_order(lines: Iterable[bytes]) -> tuple[int, int] | None:
    count = total = 0
    for line in lines:
        count += 1
        total += int.from_bytes(hashlib.blake2b(line, digest_size=16).digest())
    return (count, total) if count else None


def answer_lines(lines: Iterable[bytes]) -> list[bytes]:
    """For a build script, which prints its answer among the lines about its jobs."""
    return [line.rstrip() for line in lines if line.startswith(b"answer")]


def line_count(lines: Iterable[bytes]) -> int:
    return sum(1 for _ in lines)
