import click
from rich.filesize import decimal

from accel.base.project import find_project
from accel.base.wording import counted
from accel.cache.collecting import Garbage
from accel.cli.text import aligned
from accel.script.client import Client
from accel.urd.database import Database
from accel.urd.index import end_doubt


@click.command()
@click.option("--delete", is_flag=True, help="Remove them. Without this, they are only listed.")
@click.option("--forget-lost", is_flag=True, help="Give up the lists and tables that were lost with urd's log.")
def command(delete: bool, forget_lost: bool) -> None:
    """List the jobs and data that nothing uses any more.

    Kept are the jobs of every urd list, table version, link in the results folder, running build and script's
    latest run, and all that those were built from.
    """
    with Client(project := find_project()) as client:
        if forget_lost:
            with Database.open(project).writing() as transaction:
                end_doubt(transaction)
        found = Garbage(*client.call({"op": "collect", "delete": delete}))
    if not (found.jobs or found.objects):
        print("Nothing to remove.")
        return
    for line in aligned([job, method, decimal(size)] for job, method, size in found.jobs):
        print(line)
    size = decimal(found.object_bytes + sum(size for _, _, size in found.jobs))
    summary = f"{counted(len(found.jobs), 'job')} and {counted(found.objects, 'stored object')}, {size}"
    print(f"Removed {summary}." if delete else f"'ax gc --delete' would remove {summary}.")
