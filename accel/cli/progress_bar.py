"""The live progress bar. Kept apart because rich is slow to import, and quick builds never need it."""

import time

from rich.filesize import decimal
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Column

from accel.base.channel import Message
from accel.base.wording import duration

# The daemon reports on a running job ten times a second.
_SILENT_SECONDS = 0.5


class ProgressBar:
    """A line for each running job."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("   - {task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            transient=True,
            expand=True,
        )
        self._tasks: dict[str, TaskID] = {}
        self._last_heard: dict[str, float] = {}
        self._progress.start()

    def show(self, name: str, state: Message) -> None:
        label = f"{name} {state['job']}"
        if label not in self._tasks:
            self._tasks[label] = self._progress.add_task(label, total=None, detail="")
        now = self._last_heard[label] = time.monotonic()
        for ended in [other for other in self._tasks if now - self._last_heard[other] > _SILENT_SECONDS]:
            self._progress.remove_task(self._tasks.pop(ended))
        while state["subjob"]:
            state = state["subjob"]
        counts = [activity["progress"] for activity in state["activity"] if activity["progress"]]
        lines = [activity["lines"][-1] for activity in state["activity"] if activity["lines"]]
        done = sum(count[0] for count in counts)
        total = sum(count[1] for count in counts) if counts and all(count[1] for count in counts) else None
        facts = [duration(state["seconds"]), *lines[:1]]
        if done and state["seconds"]:
            facts[:1] = _pace(done, total, counts[0][2], state["seconds"])
        self._progress.update(self._tasks[label], completed=done, total=total, detail="  ".join(facts))

    def close(self) -> None:
        self._progress.stop()


def _pace(done: float, total: float | None, unit: str, seconds: float) -> list[str]:
    rate = done / seconds
    speed = f"{decimal(int(rate))}/s" if unit == "bytes" else f"{rate:,.0f} {unit}/s"
    if total is None:
        return [speed, duration(seconds)]
    return [f"{done / total:4.0%}", speed, f"{duration(max(0, total - done) / rate)} left"]
