import os
from collections.abc import Iterator, Sequence
from typing import Any

import click

from accel.base.errors import NoSuchDatasetError, NoSuchJobError
from accel.base.names import find_column
from accel.base.wording import counted
from accel.cli.text import aligned, printable
from accel.datasets.dataset import Dataset, WholeChain
from accel.datasets.manifest import Column
from accel.jobs.specs import resolve_dataset, resolve_job
from accel.store.store import Store


@click.command()
@click.argument("specs", metavar="SPEC...", nargs=-1, required=True)
@click.option("-c", "--chain", is_flag=True, help="Show the whole chain, and bounds over all of it.")
@click.option("-C", "--non-empty-chain", is_flag=True, help="Like -c, without the links that have no rows.")
@click.option("-s", "--slices", is_flag=True, help="Show the rows in each slice.")
@click.option("-S", "--chainedslices", is_flag=True, help="Like -s, over the whole chain.")
@click.option("-l", "--list", "listing", is_flag=True, help="List the job's datasets.")
@click.option("-L", "--chainedlist", is_flag=True, help="Like -l, with the rows in each one's chain.")
@click.option("-w", "--location", is_flag=True, help="Show which dataset wrote each column.")
@click.option("-n", "--suppress-columns", is_flag=True, help="Leave out the columns.")
@click.option("-m", "--suppress-minmax", is_flag=True, help="Leave out the columns' bounds.")
@click.option("-q", "--suppress-errors", is_flag=True, help="Pass over a SPEC that names no dataset.")
def command(specs: Sequence[str], **flags: bool) -> None:
    """Show a dataset's columns, size and chain.

    SPEC is dev-2, dev-2/bad, dev-LATEST or a method's name.
    """
    store = Store.current()
    for spec in specs:
        try:
            if flags["listing"] or flags["chainedlist"]:
                lines = _listing(store, spec, chained=flags["chainedlist"])
            else:
                lines = _description(resolve_dataset(store, spec), flags)
            print("\n".join(lines))
        except (NoSuchDatasetError, NoSuchJobError):
            if not flags["suppress_errors"]:
                raise


def _listing(store: Store, spec: str, *, chained: bool) -> Iterator[str]:
    job = resolve_job(store, spec)
    yield job
    sizes = {dataset.name: _rows(dataset.chain() if chained else [dataset]) for dataset in job.datasets}
    yield from aligned(([name, counted(rows, "line")] for name, rows in sizes.items()), "    ")


def _description(dataset: Dataset, flags: dict[str, bool]) -> Iterator[str]:
    show_chain = flags["chain"] or flags["non_empty_chain"]
    links = dataset.chain() if show_chain else [dataset]
    yield printable(dataset.full_id)
    for label, value in _facts(dataset).items():
        if value:
            yield f"    {label}: {printable(value)}"
    if not flags["suppress_columns"]:
        yield "    Columns:"
        rows = (_column_row(column, dataset, links, flags) for column in dataset.manifest.columns)
        yield from aligned(rows, "        ")
    yield f"    {counted(len(dataset.manifest.columns), 'column')}"
    yield f"    {counted(dataset.manifest.rows, 'line')}"
    if flags["slices"] or flags["chainedslices"]:
        yield from _balance(dataset.chain() if flags["chainedslices"] else [dataset])
    if show_chain:
        yield f"    Chain length {len(links):,}, from {printable(links[0])} to {printable(links[-1])}"
        for index, link in enumerate(links):
            if link.manifest.rows or not flags["non_empty_chain"]:
                yield f"    {index:7}: {printable(link.full_id)} ({link.manifest.rows:,})"
        yield f"    {_rows(links):,} total lines in chain"


def _facts(dataset: Dataset) -> dict[str, str | None]:
    manifest = dataset.manifest
    folder = "" if "://" in (manifest.filename or "") else dataset.store.project.input
    return {
        "Parent": ", ".join(manifest.parents),
        "Method": dataset.job.method,
        "Filename": manifest.filename and os.path.join(folder, manifest.filename),
        "Caption": manifest.caption,
        **manifest.details,
        "Previous": dataset.previous,
        "Links": f"{len(dataset.chain()):,}" if isinstance(dataset, WholeChain) else None,
        "Hashlabel": manifest.hashlabel,
    }


def _column_row(column: Column, dataset: Dataset, links: Sequence[Dataset], flags: dict[str, bool]) -> list[str]:
    star = "*" if column.name == dataset.hashlabel else " "
    row = [f"{star} {column.name}", column.type + ("+None" if column.none_support else "")]
    if not flags["suppress_minmax"]:
        owns = (link.manifest.by_name for link in links)
        row.append(_bounds([own[name] for own in owns if (name := find_column(column.name, own)) is not None]))
    if flags["location"]:
        row.append(_origin(dataset, column).full_id)
    return row


def _bounds(columns: Sequence[Column]) -> str:
    try:
        low: Any = min(column.min for column in columns if column.min is not None)
        high: Any = max(column.max for column in columns if column.max is not None)
    except (ValueError, TypeError):  # No bounds, or links whose types cannot be compared.
        return ""
    return f"[{low}, {high}]"


def _origin(dataset: Dataset, column: Column) -> Dataset:
    for parent in (Dataset(parent, store=dataset.store) for parent in reversed(dataset.manifest.parents)):
        if any(other.runs == column.runs for other in parent.manifest.columns):
            return _origin(parent, column)
    return dataset


def _balance(links: Sequence[Dataset]) -> Iterator[str]:
    yield "    Lines in each slice:"
    total = _rows(links)
    for sliceno, counts in enumerate(zip(*(link.lines for link in links), strict=True)):
        yield f"    {sliceno:7}: {sum(counts):,} ({sum(counts) / (total or 1):.1%})"


def _rows(links: Sequence[Dataset]) -> int:
    return sum(link.manifest.rows for link in links)
