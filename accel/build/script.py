"""Running a build script in this process."""

import os
from collections.abc import Callable

from accel.build.client import Client
from accel.build.urd import Display, Urd
from accel.error import UserError
from accel.runtime.injection import call_with
from accel.runtime.loader import import_from_source
from accel.store.store import Store


def run_script(store: Store, module: str, display: Display, on_delay: Callable[[str], None]) -> int:
    """Returns the exit code: what `main` returned if that is an int, else 0."""
    store.make_current()
    client = Client(store.project, module, on_delay)
    code = None
    try:
        os.chdir(store.project.root)
        script = import_from_source(module, store.project.root, {})
        if not callable(main := getattr(script, "main", None)):
            raise UserError(f"{script.__file__} has no function main(urd).")
        urd = Urd(store, client, display)
        result = call_with(main, {"urd": lambda: urd})
        code = result if type(result) is int else 0
        return code
    finally:
        client.close(complete=code == 0)
