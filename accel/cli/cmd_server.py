import click

from accel.base.errors import ServerError
from accel.base.project import find_project
from accel.script.client import ask_daemon, stop_daemon


@click.command()
@click.argument("action", required=False, type=click.Choice(["stop"]))
def command(action: str | None) -> None:
    """Run the daemon in the foreground, or stop it.

    Neither is needed: 'ax run' starts the daemon, and it leaves after ten idle minutes.
    Stopping it aborts any running jobs.
    """
    project = find_project()
    if action == "stop":
        click.echo("Stopped." if stop_daemon(project) else "No daemon is running.")
        return
    if running := ask_daemon(project, {"op": "status"}):
        if running["foreground"]:
            raise ServerError(f"This project already has a daemon, process {running['pid']}. Try 'ax server stop'.")
        ask_daemon(project, {"op": "leave"})
    from accel.daemon.server import Server

    server = Server(project, foreground=True)
    click.echo(f"Serving {project.root}. Ctrl-C stops it.")
    click.echo(f"The daemon left: {server.serve()}.")
