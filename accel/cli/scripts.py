"""What `ax run` does once its options are known. It does not import click."""

import sys
from collections.abc import Sequence
from contextlib import closing

from accel.cli.progress import BuildDisplay
from accel.cli.text import printable
from accel.methods.catalogue import find_script
from accel.script.logbook import explain_failure
from accel.script.running import run_script
from accel.script.urd import RunSettings, WouldBuild
from accel.store.store import Store


def run_scripts(
    names: Sequence[str], settings: RunSettings | None = None, *, full_path: bool = False, quiet: bool = False
) -> int:
    """Returns the exit code of the first that fails, or 0."""
    store = Store.current()
    for module in [find_script(store.project, name) for name in names or ["build"]]:
        if not quiet:
            print(module, flush=True)
        try:
            with closing(BuildDisplay(full_path=full_path, quiet=quiet)) as display:
                code = run_script(store, module, display, settings or RunSettings(), _tell)
        except WouldBuild as stop:
            _print_near_matches(stop)
            break
        except BrokenPipeError:
            raise
        except Exception as error:
            _tell(explain_failure(error))
            code = 1
        if code:
            return code
    return 0


def _tell(text: str) -> None:
    print(text, file=sys.stderr)


def _print_near_matches(stop: WouldBuild) -> None:
    print(f"{stop.method} would run." + ("" if stop.near_matches else " It has no job yet."))
    for job, differences in stop.near_matches.items():
        print(f"    not {job}: {printable('; '.join(differences) or 'the build is forced')}")
