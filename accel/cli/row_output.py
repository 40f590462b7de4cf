"""Writing the rows that commands select to standard output."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO, Literal

import pyarrow as pa
import pyarrow.compute as pc

from accel.cli.row_options import RowOptions, Style, datasets_and_columns
from accel.cli.row_screen import Screen, harmless
from accel.datasets.arrays import contiguous
from accel.error import UserError
from accel.formats.printing import Kinds, Separated, json_lines
from accel.formats.searching import Search
from accel.formats.selecting import Rows, Selection, Source, select, sources_of
from accel.formats.texts import as_texts, rewritten
from accel.parallel import ordered_map
from accel.store.store import Store

# What to keep of the searched columns: everything, the matching text, or the columns that match.
Keep = Literal["all", "text", "columns"]

_PIPE_BYTES = 1 << 20
_ORIGIN_HEADERS = {"dataset": "[DATASET]", "sliceno": "[SLICE]", "lineno": "[LINE]"}


def print_rows(words: Sequence[str], options: RowOptions, wanted: Selection, *, keep: Keep = "all") -> bool:
    """Returns whether there was a row to print."""
    sources, selection = _plan(words, options, wanted)
    found = False
    with _standard_output() as output:
        printer = _Printer(output, options, None if selection.invert else selection.search)
        for page in select(sources, selection, lambda rows: printer.prepare(_page(rows, options, selection, keep))):
            printer.write(page)
            found = True
        if sources and not found:
            nothing = _page(sources[0].without_rows(), options, selection, "all")
            printer.write(printer.prepare(nothing))
    return found


def print_matching_datasets(words: Sequence[str], options: RowOptions, wanted: Selection) -> bool:
    """Returns whether any dataset has a match."""
    sources, selection = _plan(words, replace(options, show_lineno=False), wanted)
    slices: Sequence[int | None] = (options.show_sliceno and selection.slices) or [None]
    matching = []
    for source in sources:
        for sliceno in slices:
            part = selection if sliceno is None else replace(selection, slices=[sliceno])
            if any(select([source], part, len)):
                matching.append({"dataset": str(source.dataset), "sliceno": sliceno})
    if matching:
        table = pa.Table.from_pylist(matching).select(["dataset", "sliceno"][: 1 + options.show_sliceno])
        with _standard_output() as output:
            printer = _Printer(output, options, None)
            printer.write(printer.prepare(_Page(table)))
    return bool(matching)


def print_tables(tables: Iterable[pa.Table], kinds: Kinds, style: Style) -> None:
    """Print rows as they come. All the tables have the same columns."""
    with _standard_output() as output:
        printer = _Printer(output, style, None)
        for page in ordered_map(lambda table: printer.prepare(_Page(table, kinds=kinds)), tables):
            printer.write(page)


def _plan(words: Sequence[str], options: RowOptions, wanted: Selection) -> tuple[list[Source], Selection]:
    store = Store.current()
    datasets, columns = datasets_and_columns(store, words, options)
    if (last := max(options.slices, default=0)) >= store.slices:
        raise UserError(f"There is no slice {last}: they run from 0 to {store.slices - 1}.")
    every_slice = range(store.slices) if options.show_sliceno or options.show_lineno else None
    selection = replace(
        wanted,
        columns=columns,
        allow_missing=options.allow_missing,
        slices=sorted(set(options.slices)) or every_slice,
        unique=[name for name in options.unique if name] if options.unique else None,
        max_count=options.max_count,
    )
    return sources_of(datasets, selection), selection


@dataclass(frozen=True)
class _Page:
    """Rows to print. `origins` says where each came from; `text` is the rows once they are formatted."""

    table: pa.Table
    origins: dict[str, pa.Array] = field(default_factory=dict)
    kinds: Kinds = field(default_factory=dict)
    searched: Collection[str] = ()
    text: Sequence[pa.Buffer] = ()

    def flat(self) -> pa.Table:
        return pa.Table.from_arrays(
            [*self.origins.values(), *self.table.columns],
            names=[*map(_ORIGIN_HEADERS.get, self.origins), *self.table.column_names],
        )


def _page(rows: Rows, options: RowOptions, selection: Selection, keep: Keep) -> _Page:
    source, search = rows.source, selection.search
    columns, kinds = {name: rows.column(name) for name in source.shown}, dict(source.kinds)
    for name in columns.keys() & source.searched:
        if search and keep == "text":
            columns[name] = rewritten(as_texts(columns[name], kinds.pop(name)), search.matching_part)
        elif search and keep == "columns":
            hits = search.in_column(columns[name], kinds[name])
            columns[name] = contiguous(columns[name]).take(pc.if_else(hits, pa.arange(0, len(rows)), None))
    origins = {}
    if options.show_dataset:
        origins["dataset"] = pa.repeat(str(source.dataset), len(rows))
    if options.show_sliceno:
        origins["sliceno"] = pa.repeat(rows.sliceno, len(rows))
    if options.show_lineno:
        origins["lineno"] = pc.subtract(rows.numbers, sum(source.dataset.lines[: rows.sliceno]))
    table = pa.Table.from_arrays([columns[name] for name in source.shown], names=source.shown)
    return _Page(table, origins, kinds, source.searched)


class _Printer:
    def __init__(self, output: BinaryIO, options: Style, highlighted: Search | None) -> None:
        self._output = output
        self._on_terminal = output.isatty()
        self._highlighted = highlighted
        self._json = options.format == "json"
        self._headers = options.headers and not self._json
        self._names: list[str] = []
        self._fields = _separated(options)
        automatic = self._on_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        color = options.color == "always" or (options.color == "auto" and automatic)
        aligned = self._on_terminal and options.separator is None
        self._screen = None
        if options.format is None and (self._on_terminal or color):
            self._screen = Screen(color=color, separator=None if aligned else self._fields.separator)

    def prepare(self, page: _Page) -> _Page:
        """The part of the work that any thread can do, in any order."""
        if self._screen:
            return page
        if self._json:
            text = json_lines(page.table, page.kinds, outer=pa.table(page.origins) if page.origins else None)
        else:
            text = self._fields.lines(page.flat(), page.kinds)
        return _Page(page.table[:0], {name: values[:0] for name, values in page.origins.items()}, text=list(text))

    def write(self, page: _Page) -> None:
        table = page.flat()
        header = self._headers and table.column_names != self._names
        self._names = table.column_names
        if self._screen:
            spans = self._highlighted.spans if self._highlighted else None
            highlights = [spans if name in page.searched else None for name in table.column_names]
            for text in self._screen.pages(table, page.kinds, highlights, header=header):
                self._output.write(text.encode())
        else:
            for lines in [self._fields.header(self._names), *page.text] if header else page.text:
                self._output.write(self._harmless(lines) if self._on_terminal else lines)
        self._output.flush()

    def _harmless(self, lines: pa.Buffer) -> bytes:
        return harmless(str(lines, "utf-8", "surrogateescape"), keep="\t\n", as_json=self._json).encode()


def _separated(options: Style) -> Separated:
    fields = {
        "csv": Separated(separator=",", quoting="rfc4180"),
        "raw": Separated(quoting="never"),
    }.get(options.format or "", Separated())
    if options.separator is None:
        return fields
    separator = options.separator.replace("\\t", "\t")
    if separator.encode(errors="ignore").decode() != separator:
        raise UserError(f"The separator {separator!r} is not UTF-8 text. Choose another.")
    if options.format != "raw" and (not separator or set(separator) & set('"\r\n')):
        raise UserError(f"The separator {separator!r} would make rows ambiguous. Choose another, or add -f raw.")
    return replace(fields, separator=separator)


@contextlib.contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    # A larger pipe wakes its reader less often. Only Linux has the setting, and only on pipes.
    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # Not sys.stdout.buffer: under PYTHONUNBUFFERED that may write only part of what it is given.
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        yield output
