"""The options that the commands over rows share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import click

COUNT = click.IntRange(min=0)


def flag(*names: str, help: str) -> Callable[..., Any]:
    return click.option(*names, is_flag=True, help=help)


def repeatable(*names: str, metavar: str, help: str, **settings: Any) -> Callable[..., Any]:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} May be repeated.", **settings)


_STYLE_OPTIONS = [
    flag("-H", "--headers", help="Print the column names first, and again where they change."),
    click.option(
        "-f",
        "--format",
        type=click.Choice(["tsv", "csv", "raw", "json"]),
        help="Tabs, commas, tabs with no quoting, or an object a row. Default: tsv, aligned on a terminal.",
    ),
    click.option("-t", "--separator", metavar="TEXT", help="Put this between fields."),
    click.option(
        "--color",
        "--colour",
        type=click.Choice(["auto", "always", "never"]),
        default="auto",
        is_flag=False,
        flag_value="always",
        help="Highlight matches and headers. Default: on a terminal.",
    ),
]
_CHAIN_OPTIONS = [
    flag("-c", "--chain", help="Take the whole chain, oldest first."),
    repeatable("--chain-length", "--cl", "chain_lengths", type=COUNT, metavar="N", help="Take the newest N links."),
    repeatable("--stop-ds", "stops", metavar="SPEC", help="Take the links after this one."),
]
_OPTIONS = [
    *_CHAIN_OPTIONS,
    repeatable("-d", "--dataset", "specs", metavar="SPEC", help="A dataset, even if named like a column."),
    repeatable("-n", "--column", "columns", metavar="COL", help="A column, even if named like a dataset."),
    flag("-M", "--allow-missing-columns", "allow_missing", help="Show a column that a dataset lacks as null."),
    repeatable("-s", "--slice", "slices", type=COUNT, metavar="N", help="Only this slice."),
    click.option("-m", "--max-count", type=COUNT, metavar="N", help="Stop after N rows."),
    repeatable(
        "-u",
        "--unique",
        is_flag=False,
        flag_value="",
        metavar="[COL]",
        help="Only the first row with each value of COL, or of the shown columns.",
    ),
    *_STYLE_OPTIONS,
    flag("-D", "--show-dataset", help="Start each row with its dataset."),
    flag("-S", "--show-sliceno", help="Start each row with its slice."),
    flag("-L", "--show-lineno", help="Start each row with its number in its slice, from 0."),
    click.option(
        "-O",
        "--ordered",
        "-r",
        "--roundrobin",
        is_flag=True,
        expose_value=False,
        help="No effect: rows always come in the dataset's order.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class Style:
    headers: bool
    format: str | None
    separator: str | None
    color: str


@dataclass(frozen=True, kw_only=True)
class ChainOptions:
    chain: bool
    chain_lengths: Sequence[int]
    stops: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class RowOptions(Style, ChainOptions):
    specs: Sequence[str]
    columns: Sequence[str]
    allow_missing: bool
    slices: Sequence[int]
    max_count: int | None
    unique: Sequence[str]
    show_dataset: bool
    show_sliceno: bool
    show_lineno: bool


def _all_of(options: Sequence[Callable[..., Any]]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


# Each gives a command the keywords that make one of the records above.
style_options = _all_of(_STYLE_OPTIONS)
chain_options = _all_of(_CHAIN_OPTIONS)
row_options = _all_of(_OPTIONS)
