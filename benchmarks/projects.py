"""Throwaway projects with a running server: ours, and the Accelerator's."""

import subprocess
import sys
import textwrap
import time
import venv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import accel
from accel.base.parallel import core_count
from benchmarks.commands import ENVIRONMENT, BenchmarkError, Command
from benchmarks.memory import peak_memory

ACCELERATOR = "accelerator==2025.11.11"
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Project:
    """Both kinds keep methods and scripts in the package `dev`, so that one source serves both."""

    program: Path
    folder: Path
    server: int

    def ax(self, *arguments: str, exit_code: int = 0) -> Command:
        return Command([self.program, *arguments], self.folder, exit_code)

    def write(self, filename: str, source: str) -> None:
        """Add a method or a build script."""
        (self.folder / "dev" / filename).write_text(textwrap.dedent(source))

    def write_rules(self, rules: str) -> None:
        (self.folder / "intake").mkdir()
        (self.folder / "intake" / "rules.toml").write_text(rules)

    def publish(self, table: str, call: str) -> None:
        """`call` is the arguments of `urd.build`, as code."""
        self.write("build_keep.py", f"def main(urd): urd.publish({table!r}, urd.build({call}))")
        self.ax("run", "keep").run()

    def collect_garbage(self, script: str) -> None:
        """Remove what that script made and no table keeps, so that the same work is new again."""
        self.write(f"build_{script}.py", "def main(urd): pass")
        self.ax("run", script).run()
        self.ax("gc", "--delete").run()

    def rows_in(self, table: str) -> int:
        """Read in this process, so that it adds next to nothing to a timing."""
        return accel.open_dataset(f"@{table}", project=self.folder).chain().lines()

    def peak_memory(self, command: Command) -> int:
        return peak_memory(command.run, self.server)

    def disk_bytes(self) -> int:
        files = [path.lstat() for path in (self.folder / "workdirs").rglob("*")]
        return sum({file.st_ino: 512 * file.st_blocks for file in files}.values())


@contextmanager
def accel_project(folder: Path, settings: str = "") -> Iterator[Project]:
    program = Path(sys.executable).with_name("ax")
    (folder / "dev").mkdir(parents=True)
    (folder / "accel.toml").write_text(f'packages = ["dev"]\n{settings}')
    with _serving(program, folder, ready=lambda: b"Serving" in (folder / "server.log").read_bytes()) as project:
        try:
            yield project
        finally:
            project.ax("server", "stop").run()


def install_peer(requirements: Sequence[str], environment: Path) -> None:
    print(f"Installing {', '.join(requirements)} in {environment}", file=sys.stderr)
    venv.create(environment, with_pip=True, symlinks=True)
    Command([environment / "bin" / "python", "-m", "pip", "install", *requirements], environment).run()


@contextmanager
def accelerator_project(folder: Path, environment: Path) -> Iterator[Project]:
    program = environment / "bin" / "ax"
    if not program.exists():
        install_peer([ACCELERATOR], environment)
    folder.mkdir(parents=True)
    Command([program, "init", "--slices", str(core_count()), "--no-git"], folder).run()
    # It would otherwise reload its own test suite on every run.
    settings = folder / "accelerator.conf"
    settings.write_text(settings.read_text().replace("\taccelerator.test_methods\n", ""))

    def ready() -> bool:
        return subprocess.run([program, "status"], cwd=folder, capture_output=True).returncode == 0

    with _serving(program, folder, ready=ready) as project:
        yield project


@contextmanager
def _serving(program: Path, folder: Path, *, ready: Callable[[], bool]) -> Iterator[Project]:
    log = folder / "server.log"
    with open(log, "wb") as output:
        # In a session of its own, because the Accelerator's server kills its process group as it leaves.
        server = subprocess.Popen(
            [program, "server"],
            cwd=folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not ready():
            if server.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{program} server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield Project(program, folder, server.pid)
    finally:
        server.terminate()
        server.wait(_PATIENCE_SECONDS)
