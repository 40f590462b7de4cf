"""ax hist"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import click

from accel.base.errors import UserError
from accel.cli.row_options import (
    COUNT,
    ChainOptions,
    Style,
    chain_options,
    check_slices,
    flag,
    links_of,
    repeatable,
    start_quickly,
)
from accel.cli.text import aligned, cell_width
from accel.datasets.dataset import Dataset
from accel.jobs.specs import resolve_dataset
from accel.store.store import Store

if TYPE_CHECKING:
    import pyarrow as pa

_SEPARATORS = {"csv": ",", "ssv": ";", "tsv": "\t"}
_EIGHTHS = " ▏▎▍▌▋▊▉"
_NARROWEST_BAR = 10


@click.command("hist")
@click.argument("spec")
@click.argument("columns", nargs=-1, metavar="COL...")
@chain_options
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(["aligned", "bars", *_SEPARATORS, "json"]),
    help="Default: bars on a terminal, else tsv.",
)
@flag("-t", "--toplist", help="Show the most common numbers instead of ranges.")
@click.option(
    "-m", "--max-count", type=click.IntRange(min=1), default=20, metavar="N", help="At most N values or ranges."
)
@repeatable("-s", "--slice", "slices", type=COUNT, metavar="N", help="Only this slice.")
def command(
    spec: str,
    columns: Sequence[str],
    form: str | None,
    toplist: bool,
    max_count: int,
    slices: Sequence[int],
    **chain: Any,
) -> None:
    """Count the values of a column, or of several together."""
    start_quickly()
    import pyarrow as pa

    from accel.cli.row_printer import print_tables
    from accel.datasets.rows import StoredRows
    from accel.query.histogram import histogram

    dataset = resolve_dataset(Store.current(), spec)
    if not columns:
        raise UserError(f"Name at least one column: {', '.join(map(repr, dataset.columns))}.")
    if not (links := links_of(dataset, 0, ChainOptions(**chain))):
        return
    source = StoredRows.of(links, columns)
    if slices:
        source = source.within(_spans(links, slices))
    found = histogram(source, most=max_count, toplist=toplist)
    form = form or ("bars" if sys.stdout.isatty() else "tsv")
    if form in ("aligned", "bars"):
        _draw(found.values, found.counts, bars=form == "bars")
    else:
        label = "count"
        while label in source.types:
            label += "_"
        table = found.values.append_column(label, pa.array(found.counts, pa.int64()))
        style = Style(headers=False, format=form.replace("ssv", "csv"), separator=_SEPARATORS.get(form), color="never")
        print_tables([table], source.types, style)
    if found.total > len(found.counts):
        click.echo(f"{found.total} total found", err=True)


def _spans(links: Sequence[Dataset], slices: Sequence[int]) -> list[tuple[int, int]]:
    check_slices(links[0].store, slices)
    count = links[0].store.slices
    if moved := [link for link in links if link.needs_rehash]:
        problem = f"{moved[0]} was partitioned for another number of slices than {count}."
        raise UserError(problem, remedy="Leave out -s, or partition it again with dataset_hashpart.")
    edges = accumulate((rows for link in links for rows in link.lines), initial=0)
    return [span for place, span in enumerate(pairwise(edges)) if place % count in slices]


def _draw(values: pa.Table, counts: Sequence[int], *, bars: bool) -> None:
    from accel.sql.expressions import readable

    labels = [readable(column).fill_null("(null)").to_pylist() for column in values.columns]
    most = max(counts, default=0)
    lines = aligned(zip(*labels, (f"{count:>{len(str(most))}}" for count in counts), strict=True))
    room = max(shutil.get_terminal_size().columns - max(map(cell_width, lines), default=0) - 3, _NARROWEST_BAR)
    for line, count in zip(lines, counts, strict=True):
        whole, part = divmod(8 * room * count // most, 8)
        click.echo(f"{line}  {'█' * whole}{_EIGHTHS[part]}".rstrip() if bars else line)
