"""Where `ax` starts. Most commands are so short that Python's own start and end are much of their time."""

import atexit
import gc
import os
import sys
from typing import NoReturn

from accel.base.errors import AccelError
from accel.cli.lean_start import import_leanly

_INTERRUPTED = 130


def main() -> NoReturn:
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    try:
        _leave(_exit_code(sys.argv[1:]))
    except BrokenPipeError:
        # The reader has all that it wants, as with `| head`. Nothing more may be written, even at exit.
        os._exit(0)
    except KeyboardInterrupt:
        print("\nInterrupted." if sys.stderr.isatty() else "Interrupted.", file=sys.stderr)
        _leave(_INTERRUPTED)


def _exit_code(arguments: list[str]) -> int:
    try:
        return _run(arguments)
    except BrokenPipeError:
        raise
    except (AccelError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def _run(arguments: list[str]) -> int:
    # Without options there is nothing to parse, and click would be an eighth of a short build.
    if arguments[:1] == ["run"] and not any(argument.startswith("-") for argument in arguments):
        import_leanly("dataclasses")
        from accel.cli.scripts import run_scripts

        return run_scripts(arguments[1:])
    import_leanly("dataclasses", "click")
    from accel.cli.main import run

    return run()


def _leave(code: int) -> NoReturn:
    if code != _INTERRUPTED:
        sys.stdout.flush()
    # Only a build script can have left something, such as an open file, that needs the interpreter's teardown.
    if "accel.script.running" not in sys.modules:
        atexit._run_exitfuncs()
        os._exit(code)
    sys.exit(code)


if __name__ == "__main__":
    main()
