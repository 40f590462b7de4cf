"""ax cat"""

from typing import Any

import click

from accel.cli.row_options import RowOptions, datasets_and_columns, row_options, start_quickly


@click.command("cat")
@click.argument("words", nargs=-1, metavar="SPEC... [COL...]")
@row_options
def command(words: tuple[str, ...], **given: Any) -> None:
    """Print the rows of datasets.

    Prints every column unless some are named. A pipe gets tab-separated rows.
    """
    options = RowOptions(**given)
    named = datasets_and_columns(words, options)
    start_quickly()
    from accel.cli.row_output import print_rows
    from accel.query.selecting import Selection

    print_rows(named, options, Selection())
