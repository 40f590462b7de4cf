"""The `ax` command. Each subcommand is the `command` of a module cmd_NAME, imported only when it is used."""

import importlib
import os
import sys

import click

from accel.base.names import suggestion

_PREFIX = "cmd_"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        names = os.listdir(os.path.dirname(__file__))
        return sorted(name.removeprefix(_PREFIX).removesuffix(".py") for name in names if name.startswith(_PREFIX))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = self.list_commands(ctx)
        if cmd_name in known:
            command: click.Command = importlib.import_module(f"accel.cli.{_PREFIX}{cmd_name}").command
            command.name = cmd_name
            return command
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(f"There is no command {cmd_name!r}.{suggestion(cmd_name, known)}", ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="accel-build", message="Accel %(version)s")
def ax() -> None:
    """Accel, a build system for data. Start with 'ax init DIR'."""


def run() -> int:
    """Do what the command line asks, and return the exit code."""
    if instruction := os.environ.get("_AX_COMPLETE"):
        from accel.cli.completion import complete

        return complete(ax, instruction)
    try:
        with ax.make_context("ax", sys.argv[1:]) as context:
            ax.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
    return 0
