"""A job's dataset writers, and their way through its stages. It loads Arrow only if there is one."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accel.runtime.running_job import RunningJob
    from accel.runtime.sinks import PartPool
    from accel.runtime.writer import DatasetWriter


class OpenWriters:
    def __init__(self, job: RunningJob) -> None:
        self._job = job
        self._pool: PartPool | None = None
        self.by_name: dict[str, DatasetWriter] = {}
        # One for all writers, since they share a pool.
        self.lock = threading.RLock()
        # In a process that the method forked, rows would never reach the job.
        self.are_stranded = False

    def strand(self) -> None:
        """Call it in each forked child."""
        self.lock, self.are_stranded = threading.RLock(), True
        for writer in self.by_name.values():
            writer._stream.check_next_row()

    @property
    def pool(self) -> PartPool:
        from accel.runtime.sinks import PartPool

        if self._pool is None:
            # In analysis, the other slices have the other cores: one thread encodes while one waits for the disk.
            threads = None if self._job.sliceno is None else 2
            self._pool = PartPool(self._job.write_part, self._job.scratch_folder, threads)
        return self._pool

    def before_analysis(self) -> None:
        """Rows that were still held would be written once by each slice, and threads do not survive a fork."""
        for writer in self.by_name.values():
            writer._stream.settle()
        if self._pool:
            self._pool.close()
            self._pool = None

    def enter_slice(self, sliceno: int) -> None:
        self.are_stranded = False
        for writer in self.by_name.values():
            writer._stream.enter_slice(sliceno)

    def handover(self) -> list[Any]:
        """What a slice's process passes back to `take_over`."""
        self._send_rests()
        return [writer._stream.handover() for writer in self.by_name.values()]

    def take_over(self, sliceno: int, handover: list[Any]) -> None:
        for writer, state in zip(self.by_name.values(), handover, strict=True):
            writer._stream.take_over(sliceno, state)

    def _send_rests(self) -> None:
        for writer in self.by_name.values():
            writer._stream.send_rest()

    def finish_all(self) -> None:
        self._send_rests()
        while self.by_name:
            next(iter(self.by_name.values())).finish()
