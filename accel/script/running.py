"""Running a build script in this process."""

import gc
import os
from collections.abc import Callable
from typing import IO, Any

from accel.base.errors import UserError
from accel.jobs.job import open_to_read
from accel.methods.loader import import_from_source
from accel.runtime.injection import call_with
from accel.script.client import Client
from accel.script.logbook import Logbook
from accel.script.urd import Display, RunSettings, Urd
from accel.store.store import Store


class ScriptJob:
    """The `job` of `main(urd, job)`. A script is not a job, so it has only what needs no directory."""

    def __init__(self, store: Store) -> None:
        self.input_directory = store.project.input

    def input_filename(self, *parts: str | os.PathLike[str]) -> str:
        return os.path.join(self.input_directory, *parts)

    def open_input(
        self, filename: str, mode: str = "r", encoding: str | None = None, errors: str | None = None
    ) -> IO[Any]:
        return open_to_read(self.input_filename(filename), mode, encoding, errors)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UserError(
            f"A build script has no job.{name}, because only methods have a job directory. Do this in a method, "
            "or write to urd.info.result_directory. Here `job` has input_directory, input_filename and open_input."
        )


def run_script(store: Store, module: str, display: Display, settings: RunSettings, tell: Callable[[str], None]) -> int:
    """Returns the exit code: what `main` returned if that is an int, else 0. `tell` gets delays and warnings."""
    with Logbook(store, module, display) as logbook:
        logbook.exit_code = _run(store, module, logbook, settings, tell)
    return logbook.exit_code


def _run(store: Store, module: str, display: Display, settings: RunSettings, tell: Callable[[str], None]) -> int:
    store.make_current()
    client = Client(store.project, module, tell)
    urd, succeeded = None, False
    try:
        urd = Urd(store, client, display, script=module, settings=settings)
        os.chdir(store.project.root)
        # Accel's own objects need no visit from the collector, least of all at exit.
        gc.freeze()
        script = import_from_source(module, store.project.root, {})
        if not callable(main := getattr(script, "main", None)):
            raise UserError(f"{script.__file__} has no function main(urd).")
        result = call_with(main, {"urd": lambda: urd, "job": lambda: ScriptJob(store)})
        code = result if type(result) is int else 0
        if succeeded := code == 0:
            urd.conclude()
        if urd.used_lists:
            from accel.cache.entries import stale_summary

            urd.warnings += stale_summary(store, urd.used_lists, urd.joblist_all)
        return code
    finally:
        client.close(complete=succeeded)
        for line in urd.warnings if urd else ():
            tell(line)
