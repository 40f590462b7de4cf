"""Restructure, filter and control: `map` and `control` on one file's rows, with ARC's SQL."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from accel.datasets.dataset import Dataset
from accel.datasets.manifest import DEFAULT
from accel.intake.steps.blocks import emptied_columns
from accel.intake.steps.files import Done, File, for_each
from accel.intake.steps.references import by_content, duckdb_sql, without_braces
from accel.ops.controlling import control_links
from accel.ops.links import Links
from accel.ops.mapping import MapPlan, plan_map, run_map
from accel.ops.row_blocks import Workbench
from accel.ops.rules import read_rules
from accel.runtime.running_job import RunningJob
from accel.sql.connection import Connection
from accel.sql.expressions import RowFailure
from accel.sql.views import Source


class _Forgetful:
    """A job for steps that would memoise again what `for_each` does."""

    def __init__(self, job: RunningJob) -> None:
        self.write_part, self.progress, self.scratch_folder = job.write_part, job.progress, job.scratch_folder

    def memoise(self, step: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        return compute()


def links_of(file: File) -> Links:
    link: Dataset = file["source"]
    return Links([link], [Source(link.store, link.manifest.columns, link.manifest.rows)])


def compute_each(job: RunningJob, files: Sequence[File], columns: Mapping[str, str], where: str | None) -> None:
    @cache
    def plan(types: tuple[tuple[str, str], ...]) -> MapPlan:
        expressions = {name: duckdb_sql(bench.connection, sql) for name, sql in columns.items()}
        return plan_map(bench, dict(types), expressions, where and duckdb_sql(bench.connection, where))

    def work(file: File) -> Done:
        links = links_of(file)
        (source,) = links.sources
        try:
            share = run_map(bench, plan(tuple(source.types.items())), source)
        except RowFailure as failure:
            raise failure.located(file["source"]) from None
        kept = links.manifest([share])
        emptied = emptied_columns(file["source"], kept, [without_braces(where)]) if where else {}
        return Done(datasets={DEFAULT: kept}, facts={"emptied": emptied})

    with Workbench(job) as bench:
        for_each(job, files, work, [list(columns.items()), where])


def control_rule(connection: Connection, written: Mapping[str, Any]) -> dict[str, Any]:
    """A rule as `control` takes it."""

    def bare(name: Any) -> Any:
        return name.strip().strip("{}") if isinstance(name, str) else name

    rule = dict(written)
    for key in rule.keys() & {"column", "required", "unique"}:
        rule[key] = list(map(bare, rule[key])) if isinstance(rule[key], list) else bare(rule[key])
    if isinstance(check := rule.get("check"), str):
        rule = {"name": check, **rule, "check": duckdb_sql(connection, check)}
    return rule


def names_read(rule: Mapping[str, Any]) -> str:
    """SQL in which each column that a control rule reads is named."""
    given = (rule[key] for key in ("column", "required", "unique", "check") if key in rule)
    return " ".join(str(name) for names in given for name in (names if isinstance(names, list) else [names]))


def control_each(job: RunningJob, files: Sequence[File], written: Sequence[Mapping[str, Any]]) -> None:
    def work(file: File) -> Done:
        links = links_of(file)
        outcome = control_links(bench, links, read_rules(rules(), links.sources[0].types))
        broken = [
            f"Rule {name!r} is broken by {n:,} of {outcome.rows:,} rows." for name, n in outcome.broken.items() if n
        ]
        if excluded := outcome.rows - outcome.kept.rows:
            broken.append(f"Excluded: {excluded:,}.")
        bad = {"bad": outcome.bad} if outcome.bad.rows else {}
        tests = (names_read(rule) for rule in rules() if rule.get("action") == "exclude")
        emptied = emptied_columns(file["source"], outcome.kept, tests)
        return Done(datasets={DEFAULT: outcome.kept, **bad}, message=" ".join(broken), facts={"emptied": emptied})

    with Workbench(_Forgetful(job)) as bench:
        rules = cache(lambda: [control_rule(bench.connection, rule) for rule in written])
        for_each(job, files, work, by_content(written))
