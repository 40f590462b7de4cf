"""Reversing a load: replaying the later ones on the table as it was before, and publishing that."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from accel.base.errors import BuildError, DatasetError
from accel.base.wording import counted
from accel.datasets.dataset import Dataset
from accel.loads.history import Head, State, current_state, dataset_of, land
from accel.loads.jobs import Builder, LoadError, Plan, Report, Watch, added, applied, explained
from accel.loads.records import find_load, load_errors
from accel.store.store import Store
from accel.urd import loads, tables
from accel.urd.database import Database, Transaction
from accel.urd.loads import COMPLETED, REVERSED, Load


@dataclass(frozen=True)
class Reversal:
    """`replayed` are the later loads. `dataset` is the table now: None if nothing but that load had made it."""

    load: Load
    version: int
    replayed: Sequence[int]
    dataset: Dataset | None

    @property
    def summary(self) -> str:
        replayed = f", and {counted(len(self.replayed), 'later load')} replayed" if self.replayed else ""
        state = "is at" if self.dataset else "had no other source, and is dropped in"
        return f"Load {self.load.id} is reversed{replayed}. {self.load.table} {state} version {self.version}."


def reverse_load(store: Store, number: int, *, user: str | None = None, watch: Watch | None = None) -> Reversal:
    """Make the table what it would be had that load never run. Raises LoadError if that cannot be known."""
    load, database = find_load(store, number), Database.open(store.project.urd)
    if load.etl_type == "export" or load.status not in (COMPLETED, REVERSED):
        what = "is an export" if load.etl_type == "export" else f"has the status {load.status}"
        raise LoadError(f"Load {number} {what}, and has changed no table. There is nothing to reverse.")
    user = tables.by_this_user().get("who", "") if user is None else user
    notes = {"who": user, "why": f"reverse load {number} ({load.module})"}
    with Builder(store, watch=watch) as builder:
        while True:
            with database.reading() as transaction:
                head, state = Head.of(transaction, load.table), current_state(transaction, load.table)
                if not (split := state.split_at(number)):
                    raise LoadError(_why_not_in_effect(transaction, loads.require(transaction, number), state))
                start, earlier = split[0].published()
                base = dataset_of(store, tables.find(transaction, load.table, start))
                replayed = [loads.require(transaction, other) for other in (*earlier, *split[1])]
            result = _replayed(builder, base, replayed, without=number)
            with database.writing() as transaction:
                version = land(transaction, store, head, result, load=number, is_reversal=True, notes=notes)
                if version is not None:
                    message = f"Reversed{user and f' by {user}'} in version {version}."
                    loads.put(transaction, load := replace(load, status=REVERSED, message=message))
                    return Reversal(load, version, split[1], result)


def _replayed(builder: Builder, table: Dataset | None, later: Sequence[Load], *, without: int) -> Dataset | None:
    for load in later:
        try:
            table = _replay(builder, load, table).result or table
        except (BuildError, DatasetError, LoadError) as error:
            raise LoadError(
                f"Load {without} cannot be reversed, because without it load {load.id} ({load.module}) would fail:\n"
                f"{explained(error)}\nNothing was changed. Reverse load {load.id} first."
            ) from None
    return table


def _replay(builder: Builder, load: Load, table: Dataset | None) -> Report:
    if load.etl_type == "edit" and not table:
        return Report()
    plan = Plan.of(load)
    report = applied(builder, plan, table)
    if report.errors and "checked" in load.jobs:
        # The reversed load may have settled a type or a pattern that this file leaves open. Its rows then keep those.
        with suppress(BuildError):
            return added(builder, plan, table, load.jobs["checked"])
    if errors := load_errors(builder.store, report.jobs):
        row, column, message = next(errors.iterate(None, ["row", "column", "message"]))
        place = ", ".join(filter(None, [row and f"row {row:,}", column and f"column {column!r}"]))
        raise LoadError(f"{report.problem} The first is{f' in {place}' if place else ''}: {message}")
    if report.problem:
        raise LoadError(report.problem)
    return report


def _why_not_in_effect(transaction: Transaction, load: Load, state: State) -> str:
    if load.status == REVERSED:
        return f"Load {load.id} has been reversed already. To bring it back, run it again."
    if state.start > (load.version or 0):
        maker = tables.require(transaction, load.table, state.start).notes.get("who") or "a script"
        return (
            f"Load {load.id} cannot be reversed: version {state.start} of {load.table} came later from {maker}, "
            "not from a load, so it cannot be made again without this one. "
            "If you can give that version up, revert the table to an earlier one first."
        )
    return f"Load {load.id} is not in effect: {load.table} has been reverted to a version without it."
