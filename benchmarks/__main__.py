"""python -m benchmarks [GROUP...]"""

import importlib
import pkgutil
import platform
import signal
import sys
import tempfile
from pathlib import Path

import click

from accel.base.parallel import core_count
from benchmarks import groups, taxi
from benchmarks.commands import BenchmarkError
from benchmarks.harness import Bench
from benchmarks.report import markdown_tables

GROUPS = [module.name for module in pkgutil.iter_modules(groups.__path__)]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(GROUPS))
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True, help="Timed runs of each command.")
@click.option("--rows", type=click.IntRange(min=1000), default=taxi.ROWS, show_default=True, help="Rows in a file.")
@click.option(
    "--accelerator",
    type=click.Path(path_type=Path, resolve_path=True),
    default=Path(__file__).parents[1] / ".venv-accelerator",
    envvar="ACCELERATOR_VENV",
    show_envvar=True,
    help="The Accelerator's virtual environment. It is made if it is missing.",
)
def main(names: tuple[str, ...], rounds: int, rows: int, accelerator: Path) -> None:
    """Time whole commands against their peers, in the named groups or in all.

    Files go under $TMPDIR, which should be on a real disk. Exits with 1 if a floor or a limit is missed.
    """
    # Leave through the `with` blocks, which stop the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.echo(
        f"{core_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}. "
        f"Files of {rows:,} rows. Median of {rounds} rounds, output to /dev/null."
    )
    missed = False
    for name in names or GROUPS:
        with (
            tempfile.TemporaryDirectory(prefix="accel-bench-") as folder,
            Bench(Path(folder), rounds=rounds, rows=rows, accelerator_environment=accelerator) as bench,
        ):
            try:
                importlib.import_module(f"{groups.__name__}.{name}").measure(bench)
            except BenchmarkError as error:
                raise click.ClickException(str(error)) from None
        click.echo("\n\n".join([f"\n### {name}", *markdown_tables(bench.timings, bench.sizes)]))
        missed |= bench.missed
    sys.exit(missed)


if __name__ == "__main__":
    main()
