import os
import shlex

import click

from accel.script.template import create_project


@click.command()
@click.argument("directory", default=".")
@click.option("--slices", type=click.IntRange(min=1), help="How many slices analysis runs in. [default: the cores]")
@click.option("--name", default="dev", show_default=True, help="The workdir's name, which starts each job id.")
@click.option("--input", "input_folder", metavar="DIR", help="The folder of input files. [default: input]")
def command(directory: str, slices: int | None, name: str, input_folder: str | None) -> None:
    """Make a project, with a small example that runs.

    Files that exist already are left as they are.
    """
    create_project(directory, slices=slices, workdir=name, input_folder=input_folder)
    move = "" if os.path.samefile(directory, ".") else f"cd {shlex.quote(directory)} && "
    click.echo(f"Made a project in {os.path.abspath(directory)}. Try it:\n\n    {move}ax run\n    ax ds csvimport -c")
