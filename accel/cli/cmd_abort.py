from collections.abc import Sequence

import click

from accel.base.errors import NoSuchJobError
from accel.base.project import find_project
from accel.script.client import ask_daemon


@click.command()
@click.argument("ids", metavar="[JOB]...", nargs=-1)
def command(ids: Sequence[str]) -> None:
    """Stop these running jobs, or all of them. The builds that wait for them fail."""
    stopped = ask_daemon(find_project(), {"op": "abort", "jobs": list(ids)}) or []
    for run in stopped:
        print(f"Aborted {run['job']} ({run['method']}).")
    if missed := sorted(set(ids) - {run["job"] for run in stopped}):
        raise NoSuchJobError(f"Not running: {', '.join(missed)}. See 'ax status'.")
    if not stopped:
        print("Nothing is running.")
