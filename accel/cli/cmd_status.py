from collections.abc import Iterator

import click

from accel.base.channel import Message
from accel.base.project import find_project
from accel.base.wording import duration
from accel.cli.text import printable
from accel.script.client import ask_daemon


@click.command()
@click.option("-s", "--short", is_flag=True, help="One line for each running job.")
def command(short: bool) -> None:
    """Show what the daemon is running."""
    status = ask_daemon(find_project(), {"op": "status"})
    if not (status and status["runs"]):
        click.echo("Idle.")
    for run in status["runs"] if status else ():
        lines = list(_lines(run, ""))
        click.echo("\n".join(lines[:1] if short else lines))
    if not short:
        click.echo(f"The daemon is process {status['pid']}." if status else "No daemon is running.")


def _lines(run: Message, indent: str) -> Iterator[str]:
    shared = f", wanted by {run['waiters']} builds" if run["waiters"] > 1 else ""
    yield f"{indent}{run['job']} ({run['method']}) for {duration(run['seconds'])}, from {run['script']}{shared}"
    for activity in run["activity"]:
        facts = list(map(printable, activity["lines"]))
        if activity["progress"]:
            done, total, unit = activity["progress"]
            facts.append(f"{done:,.0f} of {total:,.0f} {unit}" if total else f"{done:,.0f} {unit}")
        yield f"{indent}    {': '.join([activity['stage'], *facts])}"
    if run["subjob"]:
        yield from _lines(run["subjob"], indent + "    ")
