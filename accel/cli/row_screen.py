"""Rows for people to read: aligned, highlighted, and with no character that a terminal would obey."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from accel.cli.text import cell_width
from accel.convert.texts import as_texts, python_strings
from accel.output.printing import Kinds

Spans = Callable[[str], list[tuple[int, int]]]

# Controls, line and paragraph separators, marks that reorder text, and bytes that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PAGE_ROWS = 1000
_WIDEST_PADDING = 48
_GAP = "  "
_MATCH, _HEADER, _RESET = "\x1b[1;31m", "\x1b[1m", "\x1b[m"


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
