"""What the commands over rows share: their options, and the datasets and columns that their arguments name."""

import atexit
import gc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import click

from accel.base.errors import NoSuchJobError, UserError
from accel.base.names import find_column
from accel.datasets.dataset import Dataset, WholeChain, spelled_alike
from accel.jobs.specs import resolve_dataset
from accel.store.store import JOB_ID, Store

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


def start_quickly() -> None:
    """For commands that only read. Call it before importing Arrow, which is most of their time."""
    # Arrow loads numpy, whose threads for linear algebra are slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The libraries' objects are many and never garbage, so looking through them, now or at exit, finds nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


class Named(NamedTuple):
    store: Store
    links: list[Dataset]
    columns: list[str]


def datasets_and_columns(words: Sequence[str], options: RowOptions) -> Named:
    """Read `SPEC... [COL...]`, with chains expanded."""
    store = Store.current()
    named = [resolve_dataset(store, spec) for spec in options.specs]
    rest = list(words)
    while rest and (dataset := _as_dataset(store, rest[0], named)):
        named.append(dataset)
        del rest[0]
    if not named:
        hint = " -u took the word after it for a column: put -u last." if any(options.unique) else ""
        raise UserError(f"Name a dataset, such as dev-0 or csvimport.{hint}")
    if max(len(options.chain_lengths), len(options.stops)) > len(named):
        raise UserError("Give --chain-length and --stop-ds at most once for each dataset.")
    links = [link for place, dataset in enumerate(named) for link in links_of(dataset, place, options)]
    if options.show_dataset:
        links = [link for it in links for link in (it.chain() if isinstance(it, WholeChain) else [it])]
    return Named(store, spelled_alike(links), [*rest, *options.columns])


def _as_dataset(store: Store, word: str, earlier: Sequence[Dataset]) -> Dataset | None:
    """None where the columns begin."""
    if any(find_column(word, dataset.manifest.by_name) is not None for dataset in earlier):
        return None
    try:
        return resolve_dataset(store, word)
    except NoSuchJobError:
        job = JOB_ID.fullmatch(word.partition("/")[0])
        if not earlier or (job and job[1] in store.project.workdirs):
            raise
        return None


def check_slices(store: Store, wanted: Sequence[int]) -> None:
    if (last := max(wanted, default=0)) >= store.slices:
        raise UserError(f"There is no slice {last}: they run from 0 to {store.slices - 1}.")


def links_of(dataset: Dataset, place: int, options: ChainOptions) -> list[Dataset]:
    """The n-th limit is for the n-th dataset, and the last one for those after it too."""
    lengths, stops = options.chain_lengths[: place + 1], options.stops[: place + 1]
    if not (options.chain or lengths or stops):
        return [dataset]
    stop = resolve_dataset(dataset.store, stops[-1]) if stops else None
    return dataset.chain(length=lengths[-1] if lengths else -1, stop_ds=stop)
