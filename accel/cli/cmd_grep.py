"""ax grep"""

import sys
from collections.abc import Sequence
from typing import Any

import click

from accel.base.errors import AccelError, UserError
from accel.cli.row_options import (
    COUNT,
    RowOptions,
    datasets_and_columns,
    flag,
    repeatable,
    row_options,
    start_quickly,
)

# More than any dataset has, and small enough for 64-bit arithmetic.
_ALL_ROWS = 1 << 60


class _Trouble(click.ClickException):
    """Exits with 2, since 1 means that nothing matched."""

    exit_code = 2


@click.command("grep")
@click.argument("words", nargs=-1, metavar="PATTERN SPEC... [COL...]")
@repeatable("-e", "--regexp", "patterns", metavar="PATTERN", help="A pattern, in place of the first argument.")
@repeatable("-g", "--grep", "search_columns", metavar="COL", help="Search this column, shown or not.")
@flag("-i", "--ignore-case", help="Ignore the case of letters.")
@flag("-F", "--fixed-strings", "fixed", help="Patterns are plain text.")
@flag("-N", "--numeric", help="Patterns are numbers or ranges: 5, '>5', '<=5', 2:9, 2:=9.")
@flag("-v", "--invert-match", "invert", help="Print the rows that do not match.")
@flag("-o", "--only-matching", help="Print only the matching text or, with -l, the matching columns.")
@flag("-l", "--list-matching", help="Print only which datasets match or, with -S, which slices.")
@click.option("-A", "--after-context", "after", type=COUNT, metavar="N", help="Add N rows after each match.")
@click.option("-B", "--before-context", "before", type=COUNT, metavar="N", help="Add N rows before each match.")
@click.option("-C", "--context", type=COUNT, default=0, metavar="N", help="Add N rows on both sides.")
@row_options
def command(**arguments: Any) -> None:
    """Print the rows that match a pattern.

    PATTERN is a Python regular expression, searched for in each column that is printed. Exits with 0 if a row
    matched, 1 if none did, and 2 on an error.
    """
    try:
        found = _grep(**arguments)
    except BrokenPipeError:
        raise
    except (AccelError, OSError) as error:
        raise _Trouble(str(error)) from None
    if not found:
        sys.exit(1)


def _grep(
    *,
    words: Sequence[str],
    patterns: Sequence[str],
    search_columns: Sequence[str],
    ignore_case: bool,
    fixed: bool,
    numeric: bool,
    invert: bool,
    only_matching: bool,
    list_matching: bool,
    after: int | None,
    before: int | None,
    context: int,
    **shared: Any,
) -> bool:
    if not patterns:
        patterns, words = words[:1], words[1:]
    if not words and not shared["specs"] and not shared["unique"]:
        raise UserError("Give a pattern and a dataset, as in: ax grep Cash dev-0")
    if numeric and fixed:
        raise UserError("A pattern is either numeric (-N) or plain text (-F). Choose one.")
    if invert and only_matching:
        raise UserError("The rows that -v selects have no match for -o to print. Choose one.")
    options = RowOptions(**shared)
    named = datasets_and_columns(words, options)
    start_quickly()
    from accel.cli.row_output import print_matching_datasets, print_rows
    from accel.query.searching import NumberRange, Regex, Search
    from accel.query.selecting import Selection

    search = Search(
        [NumberRange(text) if numeric else Regex(text, fixed=fixed, ignore_case=ignore_case) for text in patterns]
    )
    selection = Selection(
        search=search,
        search_columns=search_columns,
        invert=invert,
        before=min(context if before is None else before, _ALL_ROWS),
        after=min(context if after is None else after, _ALL_ROWS),
    )
    if only_matching:
        return print_rows(named, options, selection, keep="columns" if list_matching else "text")
    if list_matching:
        return print_matching_datasets(named, options, selection)
    return print_rows(named, options, selection)
