"""Moving a job's progress bar by rows."""

from accel.runtime.running_job import RunningJob


class RowCounter:
    """The bar is full when `total` rows have been counted."""

    def __init__(self, job: RunningJob, total: int) -> None:
        self.job = job
        self._done = 0
        self._total = total

    def count(self, rows: int) -> None:
        self._done += rows
        self.job.progress(min(self._done, self._total), self._total)
