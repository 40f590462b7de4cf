import platform
from importlib.metadata import version

import click


@click.command()
def command() -> None:
    """Show the versions of Accel, Python and the libraries that handle the data."""
    print(f"Accel {version('accel-build')}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    for library in ("pyarrow", "duckdb", "lmdb"):
        print(library, version(library))
