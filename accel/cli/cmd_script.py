from collections.abc import Sequence

import click

from accel.base.project import find_project
from accel.cli.text import aligned
from accel.methods.catalogue import find_script, list_scripts, script_description


@click.command()
@click.argument("scripts", metavar="[SCRIPT]...", nargs=-1)
def command(scripts: Sequence[str]) -> None:
    """List the build scripts, or show the whole description of some. None of them is run."""
    project = find_project()
    for module in [find_script(project, name) for name in scripts]:
        print("\n    ".join([module, *script_description(project, module).splitlines()]))
    if not scripts:
        rows = ([module, script_description(project, module).partition("\n")[0]] for module in list_scripts(project))
        for line in aligned(rows):
            print(line)
