"""The jobs of a load. A preview, a real run and a replay all go through here, and none of it publishes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from accel.base.errors import AccelError, NoSuchDatasetError
from accel.base.wording import counted
from accel.datasets.combining import concatenated
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT
from accel.jobs.job import Job
from accel.loads.builder import Builder
from accel.loads.steps.patterns import patterns_of
from accel.urd.loads import Load


class LoadError(AccelError):
    """A load or a reversal was refused, and the table is as it was."""


@dataclass(frozen=True, kw_only=True)
class Report:
    """What a load does to one version of a table. `result` is the table afterwards, or None if it stays as it is.

    Each of `samples` has an `action`, a `place`, and the values `before` and `after` as text by column.
    """

    counts: Mapping[str, int] = field(default_factory=dict)
    samples: Sequence[Mapping[str, Any]] = ()
    errors: int = 0
    refusal: str = ""
    result: Dataset | None = None
    jobs: Mapping[str, str] = field(default_factory=dict)

    @property
    def problem(self) -> str:
        """Why it cannot be published. Empty if it can."""
        return f"It has {counted(self.errors, 'error')}." if self.errors else self.refusal


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A load, apart from any table. `jobs` may have the 'module' that kept its code, and what was 'staged'."""

    kind: str
    slug: str
    values: Mapping[str, Any]
    jobs: Mapping[str, str]

    @classmethod
    def of(cls, load: Load) -> Self:
        return cls(kind=load.etl_type, slug=load.module, values=load.options, jobs=load.jobs)


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counted(count, 'row')} {action}" for action, count in counts.items())


def staged(builder: Builder, plan: Plan) -> Plan:
    """An import's file is read once. From then on, neither it nor the module is needed."""
    if plan.kind != "import" or "staged" in plan.jobs:
        return plan
    return replace(plan, jobs={"staged": str(_run_module(builder, "read", plan, plan.values))})


def applied(builder: Builder, plan: Plan, table: Dataset | None) -> Report:
    if plan.kind == "import":
        return _imported(builder, plan, table)
    if not table:
        raise NoSuchDatasetError("The table has been dropped. Import rows into it first.")
    if plan.kind == "edit":
        job = _run_module(builder, "edit", plan, plan.values, table=table)
        return _report(job, plan.jobs)
    values = {**plan.values, "file": os.path.basename(plan.values["file"]), "overwrite": None}
    job = _run_module(builder, "export", plan, values, table=table)
    return Report(counts=job.json_load().counts, jobs={"export": str(job)})


def added(builder: Builder, plan: Plan, table: Dataset | None, checked: str) -> Report:
    """The last step of an import. `checked` is the job that gave its rows their types."""
    job = builder.build("add", table=table, rows=checked, keys=plan.values["keys"] or [])
    return _report(job, {**plan.jobs, "checked": checked})


def _imported(builder: Builder, plan: Plan, table: Dataset | None) -> Report:
    read = Job(plan.jobs["staged"], store=builder.store)
    types, earlier = _types_of(table) if table else ({}, {})
    job = builder.build(
        "check",
        staged=read.dataset(),
        errors=read.dataset("errors"),
        table=types,
        earlier=earlier,
        infer_types=read.json_load().infer_types,
        **{name: plan.values[name] for name in ("rename", "discard", "types", "keys", "add_columns")},
    )
    report = _report(job, {})
    return report if report.errors else added(builder, plan, table, str(job))


def _types_of(table: Dataset) -> tuple[dict[str, str], dict[str, str]]:
    """Each column's type, or '' for text that has never had a value; and the same with the known patterns."""
    columns, patterns = concatenated(table.chain()), patterns_of(table)
    types = {it.name: "" if it.type == "unicode" and it.nulls == it.rows > 0 else it.type for it in columns}
    read_by = {name: patterns.get(f"read {name}", "").partition(":")[2] for name in types}
    return types, {name: f"{kind}:{read_by[name]}".removesuffix(":") for name, kind in types.items() if kind}


def _run_module(builder: Builder, step: str, plan: Plan, values: Mapping[str, Any], **inputs: Any) -> Job:
    return builder.build(step, slug=plan.slug, values=dict(values), module=plan.jobs.get("module"), **inputs)


def _report(job: Job, kept: Mapping[str, str]) -> Report:
    fields = job.json_load()
    if fields.get("errors"):
        return Report(**fields, jobs={"errors": str(job)})
    return Report(**fields, jobs=kept, result=job.dataset() if DEFAULT in job.store.record(job).datasets else None)
