"""What a group of benchmarks is given: projects, a scratch folder, and ways to add a row to the report."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median

from benchmarks.commands import Answer, BenchmarkError, Command, lines_in_any_order
from benchmarks.projects import Project, accel_project, accelerator_project
from benchmarks.report import MISSED, Size, Timing


class Bench(ExitStack):
    """Servers start when a group first uses their project, and stop when the `with` block ends."""

    def __init__(self, folder: Path, *, rounds: int, rows: int, accelerator_environment: Path) -> None:
        super().__init__()
        self.folder = folder
        self.rounds = rounds
        self.rows = rows
        self.timings: list[Timing] = []
        self.sizes: list[Size] = []
        self._accelerator_environment = accelerator_environment

    @cached_property
    def accel(self) -> Project:
        return self.enter_context(accel_project(self.folder / "accel"))

    @cached_property
    def accelerator(self) -> Project:
        return self.enter_context(accelerator_project(self.folder / "accelerator", self._accelerator_environment))

    @property
    def missed(self) -> bool:
        results: list[Timing | Size] = [*self.timings, *self.sizes]
        return any(result.verdict == MISSED for result in results)

    def write(self, filename: str, source: str) -> None:
        """Add a method or a build script to both projects."""
        for project in self.accel, self.accelerator:
            project.write(filename, source)

    def both(self, *arguments: str) -> tuple[Command, Command]:
        """The same `ax` command line in our project and in the Accelerator's."""
        return self.accel.ax(*arguments), self.accelerator.ax(*arguments)

    def compare(
        self,
        work: str,
        ours: Command,
        peer: Command,
        *,
        floor: float,
        goal: float,
        peer_name: str = "Accelerator",
        answer: Answer = lines_in_any_order,
        prepare: Callable[[int], None] = lambda round_number: None,
    ) -> None:
        """Round 0 warms up and checks the answers; the others are timed. `prepare` runs before each, untimed."""
        print(f"{work} ...", file=sys.stderr)
        prepare(0)
        if (our_answer := ours.answer(answer)) != (peer_answer := peer.answer(answer)) or not our_answer:
            raise BenchmarkError(
                f"{work}: the answers differ, or are missing.\n{ours}: {our_answer}\n{peer}: {peer_answer}"
            )
        our_times: list[float] = []
        peer_times: list[float] = []
        for round_number in range(1, self.rounds + 1):
            prepare(round_number)
            # Neither side should pay for writing out the files that were just made.
            os.sync()
            turns = [(ours, our_times), (peer, peer_times)]
            for command, times in turns if round_number % 2 else reversed(turns):
                times.append(command.run())
        self.timings.append(Timing(work, peer_name, median(our_times), median(peer_times), floor, goal))

    def size(self, what: str, *, ours: int, peer: int | None = None, limit: float) -> None:
        """Report a number of bytes."""
        self.sizes.append(Size(what, ours, peer, limit))
