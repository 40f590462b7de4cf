"""What a group of benchmarks is given: projects, a scratch folder, and ways to add a row to the report."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median

from benchmarks.commands import Answer, BenchmarkError, Call, Command, answer_lines
from benchmarks.projects import Project, accel_project, accelerator_project
from benchmarks.report import MISSED, Size, Timing

Timed = Command | Call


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
        ours: Timed,
        peers: Timed | Mapping[str, Timed],
        *,
        floor: float = 0,
        allowance: float = 0,
        goal: float = 0,
        input: str = "",
        answer: Answer = answer_lines,
        prepare: Callable[[int], None] = lambda round_number: None,
        rounds: int | None = None,
    ) -> Timing:
        """Round 0 warms up, checks the answers and finds the fastest peer; the others time it and us.

        A peer without a name is the Accelerator. `prepare` runs before each round, untimed. An `allowance` is a floor
        in seconds: how much longer than the peer we may take.
        """
        print(f"{work} {input} ... ", end="", file=sys.stderr, flush=True)
        prepare(0)
        named = peers if isinstance(peers, Mapping) else {"Accelerator": peers}
        peer_name = _fastest_with_our_answer(work, ours, named, answer)
        our_times: list[float] = []
        peer_times: list[float] = []
        for round_number in range(1, (rounds or self.rounds) + 1):
            prepare(round_number)
            turns = [(ours, our_times), (named[peer_name], peer_times)]
            for command, times in turns if round_number % 2 else reversed(turns):
                # Neither side should pay for writing out the files that were just made, by us or by the other.
                os.sync()
                times.append(command.run())
        theirs = median(peer_times)
        floor = theirs / (theirs + allowance) if allowance else floor
        timing = Timing(work, peer_name, median(our_times), theirs, floor, goal, input)
        print(f"{timing.ours:.2f} s, {timing.ratio:.2f}x {peer_name}", file=sys.stderr)
        self.timings.append(timing)
        return timing

    def size(self, what: str, *, ours: int, peer: int | None = None, limit: float) -> None:
        """Report a number of bytes."""
        self.sizes.append(Size(what, ours, peer, limit))


def _fastest_with_our_answer(work: str, ours: Timed, peers: Mapping[str, Timed], answer: Answer) -> str:
    our_answer, seconds = ours.answer(answer), {}
    for name, peer in peers.items():
        started = time.perf_counter()
        peer_answer = peer.answer(answer)
        seconds[name] = time.perf_counter() - started
        if peer_answer != our_answer or not our_answer:
            raise BenchmarkError(f"{work}: the answers differ, or are missing.\n{our_answer}\n{name}: {peer_answer}")
    return min(seconds, key=seconds.__getitem__)
