"""Printing the rows that `ax cat` and `ax grep` select."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from accel.cli.row_options import Named, RowOptions, check_slices
from accel.cli.row_printer import Page, Printer, print_tables, standard_output
from accel.convert.texts import as_texts, rewritten
from accel.datasets.types import contiguous
from accel.query.selecting import Found, Scope, Selection, scopes_of, select

# What to keep of the searched columns: everything, the matching text, or the columns that match.
Keep = Literal["all", "text", "columns"]


def print_rows(named: Named, options: RowOptions, wanted: Selection, *, keep: Keep = "all") -> bool:
    """Returns whether there was a row to print."""
    scopes, selection = _plan(named, options, wanted)
    found, search = False, None if selection.invert else selection.search
    with standard_output() as output:
        printer = Printer(output, options, search.spans if search else None)
        for page in select(scopes, selection, lambda rows: printer.prepare(_page(rows, options, selection, keep))):
            printer.write(page)
            found = True
        if scopes and not found:
            nothing = _page(scopes[0].without_rows(), options, selection, "all")
            printer.write(printer.prepare(nothing))
    return found


def print_matching_datasets(named: Named, options: RowOptions, wanted: Selection) -> bool:
    """Returns whether any dataset has a match."""
    scopes, selection = _plan(named, replace(options, show_lineno=False), wanted)
    slices: Sequence[int | None] = (options.show_sliceno and selection.slices) or [None]
    matching = []
    for scope in scopes:
        for sliceno in slices:
            part = selection if sliceno is None else replace(selection, slices=[sliceno])
            if any(select([scope], part, len)):
                matching.append({"dataset": str(scope.dataset), "sliceno": sliceno})
    if matching:
        table = pa.Table.from_pylist(matching).select(["dataset", "sliceno"][: 1 + options.show_sliceno])
        print_tables([table], {}, options)
    return bool(matching)


def _plan(named: Named, options: RowOptions, wanted: Selection) -> tuple[list[Scope], Selection]:
    check_slices(named.store, options.slices)
    every_slice = range(named.store.slices) if options.show_sliceno or options.show_lineno else None
    selection = replace(
        wanted,
        columns=named.columns,
        allow_missing=options.allow_missing,
        slices=sorted(set(options.slices)) or every_slice,
        with_origins=bool(options.show_dataset or every_slice),
        unique=[name for name in options.unique if name] if options.unique else None,
        max_count=options.max_count,
    )
    return scopes_of(named.links, selection), selection


def _page(rows: Found, options: RowOptions, selection: Selection, keep: Keep) -> Page:
    scope, search = rows.scope, selection.search
    columns, kinds = {name: rows.column(name) for name in scope.shown}, dict(scope.kinds)
    for name in columns.keys() & scope.searched:
        if search and keep == "text":
            columns[name] = rewritten(as_texts(columns[name], kinds.pop(name)), search.matching_part)
        elif search and keep == "columns":
            hits = search.in_column(columns[name], kinds[name])
            columns[name] = contiguous(columns[name]).take(pc.if_else(hits, pa.arange(0, len(rows)), None))
    origins = {}
    if options.show_dataset:
        origins["dataset"] = pa.repeat(str(scope.dataset), len(rows))
    if options.show_sliceno:
        origins["sliceno"] = pa.repeat(rows.sliceno, len(rows))
    if options.show_lineno:
        origins["lineno"] = pc.subtract(rows.numbers, sum(scope.dataset.lines[: rows.sliceno]))
    table = pa.Table.from_arrays([columns[name] for name in scope.shown], names=scope.shown)
    return Page(table, origins, kinds, scope.searched)
