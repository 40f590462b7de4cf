import click

from accel.base.errors import UserError
from accel.base.wording import counted
from accel.cache.freshness import freshness_now
from accel.cache.reasons import changed_names
from accel.cache.verifying import retire, verify
from accel.cli.text import printable
from accel.jobs.specs import resolve_job
from accel.runtime.calls import trial_request
from accel.script.client import Client
from accel.store.store import Store
from accel.urd.database import Database
from accel.urd.index import kept_jobs


@click.command()
@click.option("--rebuild", "spec", metavar="JOB", help="Run this job again, without keeping it, and compare.")
@click.option("--retire", "retiring", is_flag=True, help="Make the next build remake the damaged jobs.")
@click.pass_context
def command(context: click.Context, spec: str | None, retiring: bool) -> None:
    """Check every job and stored object against its digest. Exits 1 if any is damaged."""
    store = Store.current()
    context.exit(0 if (_rebuild(store, spec) if spec else _check(store, retiring=retiring)) else 1)


def _check(store: Store, *, retiring: bool) -> bool:
    (database := Database.open(store.project)).check_log()
    with database.reading() as transaction:
        missing = sorted(job for job in kept_jobs(transaction) if not store.has_job(job))
    findings = verify(store)
    for job in missing:
        print(f"{job}: it is missing, but a list, a table or a script's latest run names it")
    for job, faults in findings.faults.items():
        print("\n".join(f"{job}: {printable(fault)}" for fault in faults))
    checked = f"{counted(findings.jobs, 'job')} and {counted(findings.objects, 'stored object')}"
    if not (findings.faults or findings.damaged_objects):
        print(f"Checked {checked}: {'no other faults' if missing else 'all are sound'}.")
        return not missing
    damaged = f"{counted(len(findings.faults), 'job')} and {counted(len(findings.damaged_objects), 'object')}"
    if retiring:
        retire(store, findings)
        print(f"Retired {damaged}. The next build that needs them remakes them.")
    else:
        print(f"Checked {checked}: {damaged} damaged. After 'ax verify --retire', the next build remakes them.")
    return retiring


def _rebuild(store: Store, spec: str) -> bool:
    record = store.record(resolve_job(store, spec))
    with freshness_now(store) as freshness:
        for reason in freshness.reasons(record):
            raise UserError(f"{record.id} cannot be run again as it was: {reason}.")
    with Client(store.project) as client:
        again = client.call(trial_request(record))["trial"]
    differences = [
        *(f"file {name}" for name in changed_names(record.files, again["files"])),
        *(f"dataset {name}" for name in changed_names(record.datasets, again["datasets"])),
    ]
    if differences:
        print(f"{record.id} gave another result in: {printable(', '.join(differences))}.")
    else:
        print(f"{record.id} gave the same result again.")
    return not differences
