"""Writing tables to standard output, in the style that was asked for.

On a terminal they are aligned and highlighted, and hold no character that it would obey.
"""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import pyarrow as pa

from accel.base.errors import UserError
from accel.base.parallel import ordered_map
from accel.cli.row_options import Style
from accel.cli.text import cell_width
from accel.convert.texts import as_texts, python_strings
from accel.output.printing import Kinds, Separated, json_lines

Spans = Callable[[str], list[tuple[int, int]]]

# Controls, line and paragraph separators, marks that reorder text, and bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PAGE_ROWS = 1000
_WIDEST_PADDING = 48
_GAP = "  "
_MATCH, _HEADER, _RESET = "\x1b[1;31m", "\x1b[1m", "\x1b[m"
_PIPE_BYTES = 1 << 20
_ORIGIN_HEADERS = {"dataset": "[DATASET]", "sliceno": "[SLICE]", "lineno": "[LINE]"}


def print_tables(tables: Iterable[pa.Table], kinds: Kinds, style: Style) -> None:
    """Print rows as they come. All the tables have the same columns."""
    with standard_output() as output:
        printer = Printer(output, style)
        for page in ordered_map(lambda table: printer.prepare(Page(table, kinds=kinds)), tables):
            printer.write(page)


@dataclass(frozen=True)
class Page:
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


class Printer:
    def __init__(self, output: BinaryIO, options: Style, highlighted: Spans | None = None) -> None:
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

    def prepare(self, page: Page) -> Page:
        """The part of the work that any thread can do, in any order."""
        if self._screen:
            return page
        if self._json:
            text = json_lines(page.table, page.kinds, outer=pa.table(page.origins) if page.origins else None)
        else:
            text = self._fields.lines(page.flat(), page.kinds)
        return Page(page.table[:0], {name: values[:0] for name, values in page.origins.items()}, text=list(text))

    def write(self, page: Page) -> None:
        table = page.flat()
        header = self._headers and table.column_names != self._names
        self._names = table.column_names
        if self._screen:
            highlights = [self._highlighted if name in page.searched else None for name in table.column_names]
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
def standard_output() -> Iterator[BinaryIO]:
    # A larger pipe wakes its reader less often. Only Linux has the setting, and only on pipes.
    with contextlib.suppress(AttributeError, OSError):
        fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # Not sys.stdout.buffer: under PYTHONUNBUFFERED that may write only part of what it is given.
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        yield output


def harmless(text: str, *, keep: str = "", as_json: bool = False) -> str:
    """`text` with escapes in place of unsafe characters, other than those in `keep`."""

    def escape(found: re.Match[str]) -> str:
        character, code = found[0], ord(found[0])
        if character in keep:
            return character
        if as_json:
            return f"\\u{code:04x}"
        return f"\\x{code - 0xDC00:x}" if code >= 0xDC80 else character.encode("unicode_escape").decode()

    return _UNSAFE.sub(escape, text)


@dataclass(frozen=True, slots=True)
class _Cell:
    text: str
    width: int


class Screen:
    """Columns only ever widen, so rows can be shown as they come. With a `separator`, nothing is padded."""

    def __init__(self, *, color: bool, separator: str | None) -> None:
        self._color = color
        self._separator = separator
        self._widths: dict[int, int] = {}

    def pages(
        self, table: pa.Table, kinds: Kinds, highlights: Sequence[Spans | None], *, header: bool
    ) -> Iterator[str]:
        """`highlights` has an entry for each column."""
        for start in range(0, max(table.num_rows, header), _PAGE_ROWS):
            page = table.slice(start, _PAGE_ROWS)
            columns = []
            for place, (name, values) in enumerate(zip(page.column_names, page.columns, strict=True)):
                texts = python_strings(as_texts(values, kinds.get(name, "")))
                distinct = {text: self._cell(text, highlights[place], _MATCH) for text in set(texts)}
                cells = [distinct[text] for text in texts]
                if header and not start:
                    cells.insert(0, self._cell(name, lambda text: [(0, len(text))], _HEADER))
                columns.append(self._padded(cells, place, values.type, last=place == page.num_columns - 1))
            yield "".join(f"{(self._separator or _GAP).join(row)}\n" for row in zip(*columns, strict=True))

    def _cell(self, text: str, spans: Spans | None, style: str) -> _Cell:
        plain = harmless(text)
        if not (self._color and spans):
            return _Cell(plain, cell_width(plain))
        styled, done = "", 0
        for start, end in spans(text):
            styled += f"{harmless(text[done:start])}{style}{harmless(text[start:end])}{_RESET}"
            done = end
        return _Cell(styled + harmless(text[done:]), cell_width(plain))

    def _padded(self, cells: list[_Cell], place: int, data_type: pa.DataType, *, last: bool) -> list[str]:
        is_number = any(test(data_type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
        if self._separator or (last and not is_number):
            return [cell.text for cell in cells]
        widest = min(max(cell.width for cell in cells), _WIDEST_PADDING)
        width = self._widths[place] = max(widest, self._widths.get(place, 0))
        if is_number:
            return [" " * (width - cell.width) + cell.text for cell in cells]
        return [cell.text + " " * (width - cell.width) for cell in cells]
