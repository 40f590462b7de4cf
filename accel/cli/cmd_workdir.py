from collections.abc import Sequence

import click

from accel.base.errors import AccelError
from accel.base.wording import counted, local_time
from accel.cli.text import aligned
from accel.store.store import Store


@click.command()
@click.argument("workdirs", metavar="[NAME]...", nargs=-1)
@click.option("-a", "--all", "every", is_flag=True, help="List the jobs of every workdir.")
def command(workdirs: Sequence[str], every: bool) -> None:
    """List the workdirs, or the jobs in some."""
    store = Store.current()
    known = store.project.workdirs
    if workdirs or every:
        rows = [_job_row(store, f"{name}-{number}") for name in workdirs or known for number in store.job_numbers(name)]
    else:
        rows = [[name, path, counted(len(store.job_numbers(name)), "job")] for name, path in known.items()]
    for line in aligned(rows):
        print(line)


def _job_row(store: Store, job: str) -> list[str]:
    try:
        record = store.record(job)
    except AccelError:
        return [job, "damaged", "", ""]
    started = local_time(record.started)
    return [job, record.method, started, f"{record.seconds:.1f} seconds"]
