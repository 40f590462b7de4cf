"""The datasets and columns that the arguments of a command over rows name."""

from collections.abc import Sequence
from typing import NamedTuple

from accel.base.errors import NoSuchJobError, UserError
from accel.base.names import find_column
from accel.cli.row_options import ChainOptions, RowOptions
from accel.datasets.dataset import Dataset
from accel.jobs.specs import resolve_dataset
from accel.store.store import JOB_ID, Store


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
    return Named(store, links, [*rest, *options.columns])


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
