import signal
import sys

import click

from accel.base.project import find_project


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8520, or a free one if that is taken."
)
def command(port: int | None) -> None:
    """Show the project in a browser, until Ctrl-C.

    Open the address that it prints. It holds a token, which is new at each start. Only this machine can connect.
    """
    project = find_project()
    from accel.board.serving import serve

    # An orderly exit removes the uploads that forms still hold.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda *_: sys.exit())
    serve(project, port, announce=lambda address: print(f"The board is at {address}", flush=True))
