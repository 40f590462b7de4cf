"""Where `ax` starts. Most commands are so short that Python's own start and end are much of their time."""

import atexit
import gc
import os
import sys
from typing import NoReturn

_INTERRUPTED = 130


def main() -> NoReturn:
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    try:
        from accel.cli.lean_start import import_leanly

        import_leanly()
        from accel.cli.main import run

        _leave(run())
    except BrokenPipeError:
        # The reader has all that it wants, as with `| head`. Nothing more may be written, even at exit.
        os._exit(0)
    except KeyboardInterrupt:
        print("\nInterrupted." if sys.stderr.isatty() else "Interrupted.", file=sys.stderr)
        _leave(_INTERRUPTED)


def _leave(code: int) -> NoReturn:
    if code != _INTERRUPTED:
        sys.stdout.flush()
    # Only a build script can have left something, such as an open file, that needs the interpreter's teardown.
    if "accel.build.script" not in sys.modules:
        atexit._run_exitfuncs()
        os._exit(code)
    sys.exit(code)


if __name__ == "__main__":
    main()
