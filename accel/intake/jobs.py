"""Asking for a stage's jobs, and reading what became of each file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accel.base.errors import JobError
from accel.intake.state import Step
from accel.jobs.job import Job

Call = tuple[str, Mapping[str, Any]]
BuildMany = Callable[[list[Call]], Sequence[Job | JobError]]

# Starting a job and its DuckDB costs many times what a small file does. So when there are many, they share jobs,
# in which each file's work is still remembered on its own.
_MOST_ALONE = 20
_BUNDLE_FILES = 128
_BUNDLE_BYTES = 8 << 20


@dataclass(frozen=True, kw_only=True)
class Task:
    """One file's entry in a job's `files`. Tasks with the same `options` object can share a job."""

    name: str
    size: int
    key: str = ""
    entry: Mapping[str, Any]
    options: Mapping[str, Any]


def run_tasks(build_many: BuildMany, step: str, tasks: Sequence[Task]) -> Iterator[tuple[Task, Step]]:
    """A shared job that crashes is halved until the file at fault is alone. That file's step has no job to reuse."""
    bundles = list(_bundles(tasks))
    while bundles:
        halves: list[list[Task]] = []
        for bundle, job in zip(bundles, build_many(_calls(step, bundles)), strict=True):
            if not isinstance(job, JobError):
                yield from _outcomes(bundle, job)
            elif middle := len(bundle) // 2:
                halves += bundle[:middle], bundle[middle:]
            else:
                cause = "\n".join(map(str.rstrip, job.status.values()))
                message = f"{bundle[0].name}: its job did not finish, and is tried again next time.\n{cause}"
                yield bundle[0], Step(key=bundle[0].key, ok=False, message=message)
        bundles = halves


def _calls(step: str, bundles: Sequence[Sequence[Task]]) -> list[Call]:
    calls: list[Call] = []
    for bundle in bundles:
        label = bundle[0].name if len(bundle) == 1 and bundle[0].name.isprintable() else f"{len(bundle)}_files"
        options = {"files": [task.entry for task in bundle], **bundle[0].options}
        calls.append((_method(step), {"name": f"{step}:{label}", "options": options}))
    return calls


def _outcomes(bundle: Sequence[Task], job: Job) -> Iterator[tuple[Task, Step]]:
    for task, outcome in zip(bundle, job.json_load(), strict=True):
        datasets = {role: f"{job}/{name}" for role, name in outcome["datasets"].items()}
        yield task, Step(**{**outcome, "key": task.key, "job": str(job), "datasets": datasets})


def _bundles(tasks: Sequence[Task]) -> Iterator[list[Task]]:
    groups: dict[int, list[Task]] = {}
    for task in tasks:
        groups.setdefault(id(task.options), []).append(task)
    for group in groups.values():
        most = 1 if len(group) <= _MOST_ALONE else min(_BUNDLE_FILES, len(group) // 4)
        bundle: list[Task] = []
        for task in group:
            if bundle and (len(bundle) == most or sum(it.size for it in (*bundle, task)) > _BUNDLE_BYTES):
                yield bundle
                bundle = []
            bundle.append(task)
        yield bundle


def _method(step: str) -> str:
    return f"intake.{step}"
