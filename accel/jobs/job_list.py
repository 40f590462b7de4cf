"""A list of jobs."""

from __future__ import annotations

from typing import Any

from accel.base.names import suggestion
from accel.dotdict import DotDict
from accel.jobs.job import Job


class JobList(list[Job]):
    """Indexed by position, or by name: the last job with that method or alias."""

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, str):
            if found := self.find(item):
                return found[-1]
            raise IndexError(f"The list has no job {item!r}.{suggestion(item, (job.method for job in self))}")
        chosen = super().__getitem__(item)
        return JobList(chosen) if isinstance(item, slice) else chosen

    def get(self, item: str | int, default: Any = None) -> Any:
        try:
            return self[item]
        except IndexError:
            return default

    def find(self, method: str) -> JobList:
        return JobList(job for job in self if job.method == method)

    @property
    def as_tuples(self) -> list[tuple[str, Job]]:
        return [(job.method, job) for job in self]

    @property
    def pretty(self) -> str:
        if not self:
            return "JobList([])"
        width = max(len(job.method) for job in self)
        lines = [f"   [{index:3}] {job.method:>{width}} : {job}" for index, job in enumerate(self)]
        return "\n".join(["JobList(", *lines, ")"])

    @property
    def exectime(self) -> DotDict:
        """Seconds in total and for each method. A job that is listed twice counts once."""
        per_method: dict[str, float] = {}
        for job in dict.fromkeys(self):
            per_method[job.method] = per_method.get(job.method, 0) + job.params.exectime.total
        return DotDict(total=sum(per_method.values()), per_method=per_method)

    def print_exectimes(self, verbose: bool = True) -> None:
        times = self.exectime
        if verbose and times.per_method:
            print("Time per method:")
            width = max(map(len, times.per_method))
            for method, seconds in sorted(times.per_method.items(), key=lambda item: -item[1]):
                print(f"   {method:<{width}}  {seconds:.1f} seconds  ({seconds / times.total:.0%})")
        print(f"Total time {times.total:.1f} seconds")
