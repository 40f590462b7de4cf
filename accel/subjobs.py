"""Building jobs from inside a method's prepare or synthesis."""

from collections.abc import Mapping
from typing import Any

from accel.jobs.job import Job
from accel.runtime.current import current_job


def build(
    method: str,
    /,
    options: Mapping[str, Any] | None = None,
    datasets: Mapping[str, Any] | None = None,
    jobs: Mapping[str, Any] | None = None,
    name: str | None = None,
    **keywords: Any,
) -> Job:
    """Like `urd.build`. The calling job is reused only for as long as its subjobs would be."""
    given = {"name": name, "options": options, "datasets": datasets, "jobs": jobs, **keywords}
    return current_job("subjobs.build").build_subjob(method, given)


def __getattr__(name: str) -> Any:
    """`subjobs.jobs` lists the subjobs built so far."""
    if name == "jobs":
        return current_job("subjobs.jobs").subjobs
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
