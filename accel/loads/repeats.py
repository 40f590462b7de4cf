"""Finding the load that an earlier run of a script made. Made again, it would double rows or an edit's effect."""

from collections.abc import Collection

from accel.loads.history import current_state
from accel.loads.jobs import Plan
from accel.store.store import Store
from accel.urd import loads
from accel.urd.database import Database
from accel.urd.loads import Load


def done_before(store: Store, table: str, plan: Plan, taken: Collection[int]) -> Load | None:
    """The oldest load in effect that did what the staged `plan` would, besides those that are `taken`.

    An edit counts only if no rows have come since. An export or an import by key does no harm twice.
    """
    if plan.kind == "export" or (plan.kind == "import" and (plan.values["keys"] or "staged" not in plan.jobs)):
        return None
    found, wanted = None, _essence(store, plan)
    with Database.open(store.project.urd).reading() as transaction:
        for number in current_state(transaction, table).loads():
            load = loads.require(transaction, number)
            if plan.kind == "edit" and load.etl_type == "import" and load.rows:
                break
            if number not in taken and load.module == plan.slug and _essence(store, Plan.of(load)) == wanted:
                found = load
    return found


def _essence(store: Store, plan: Plan) -> object:
    """An import goes by the rows that were read, and an edit by its module's code."""
    if plan.kind == "import":
        return {**plan.values, "file": None}, store.record(plan.jobs["staged"]).datasets
    return plan.values, "module" in plan.jobs and store.record(plan.jobs["module"]).arguments
