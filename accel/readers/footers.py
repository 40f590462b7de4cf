"""Reading the end of a table as a person would: a totals row and notes below it are not data.

CSV files, worksheets and fixed-width files share these rules. A row is taken out only on evidence that no data row
gives, so a company named Total stays. `Trimmer` applies them to a file that comes in batches.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import InputError, Setting
from accel.readers.batches import FileBatch, in_line_order, readable, set_aside
from accel.readers.headings import Heading, HeadingOptions, Row, kind_of, kinds_below

MOST_ROWS = 10

# For the given places, the columns' text in stretches.
Columns = Callable[[Sequence[int]], Iterable[Sequence[pa.Array]]]

_LABEL = re.compile(
    r"(?:(?:grand|overall) )?(?:totals?|sum)|total (?:général|general|geral)|totaal|totale|totalt|totaux|somme|suma"
    r"|summa|summe|gesamt(?:summe|ergebnis)?|insgesamt|i alt|yhteensä|razem|celkem|összesen|toplam|итого|всего"
    r"|合計|合计|总计|総計|합계",
    re.IGNORECASE,
)
_REMARK = re.compile(
    r"(?:(?:data |report |last )?(?:sources?|notes?|generated|exported|created|printed|updated|as of)"
    r"|quelle|stand|hinweis|fuente|fonte|bron|källa|источник)\b",
    re.IGNORECASE,
)
_NUMBERS = ("number", "year")


@dataclass(frozen=True)
class FooterRules:
    """`sample` is the table's first rows. `totals` is the user's word on whether the last row holds totals."""

    source: str
    sample: Sequence[Row]
    totals: bool | None

    def may_end_with(self, row: Row) -> bool:
        """True of every row of a footer, and of few others."""
        if self.totals is not None:
            return self.totals
        return self._is_note(row, set_apart=True) or bool(self._figures(row))

    def footer(self, last_rows: Sequence[Row], columns: Columns) -> dict[int, str]:
        """For each of the table's last rows that is not data, its line and what it is."""
        if self.totals is False:
            return {}
        rows, notes = list(last_rows), {}
        for at in range(len(rows) - 1, 0, -1):
            if not self._is_note(rows[at], set_apart=True):
                break
            if self._is_note(rows[at], set_apart=self._ends_data(rows[at - 1], rows[at])):
                notes = {row.line: "note" for row in rows[at:]}
        rows = rows[: len(rows) - len(notes)]
        has_totals = rows and (self.totals or self._is_totals(rows[-1], columns))
        return notes | ({rows[-1].line: "totals"} if has_totals else {})

    def _above(self, row: Row) -> list[Row]:
        return list(self._each_above(row))

    def _each_above(self, row: Row) -> Iterator[Row]:
        """The sample's rows, less any of the footer itself."""
        rows = (other for other in self.sample if other.line < row.line)
        return (other for other in rows if other.filled > 1 and _label_place(other) is None)

    def _is_among_values(self, row: Row, place: int) -> bool:
        kinds = kinds_below(place, self._above(row))
        return len(kinds) > 1 and "word" not in kinds

    def _ends_data(self, row: Row, following: Row) -> bool:
        """By being totals, or by an empty row below it, unless the table has those between all its rows."""
        is_spaced = len(self.sample) > 1 and _has_gap(self.sample[0], self.sample[1])
        return bool(self.totals) or _label_place(row) is not None or (_has_gap(row, following) and not is_spaced)

    def _is_note(self, row: Row, *, set_apart: bool) -> bool:
        """Words alone in the first cell. They could be a bad value or a name, so it takes two signs."""
        text = row.cells[0].strip()
        if row.extent != 1 or " " not in text or row.kinds[0] != "word" or len(self._above(row)) < 2:
            return False
        if self._is_among_values(row, 0):
            return set_apart or bool(_REMARK.match(text))
        return set_apart and bool(_REMARK.match(text)) and ": " in text

    def _figures(self, row: Row) -> dict[int, str]:
        """The numbers of a row that has nothing else but the label of totals, or that lacks its usual text."""
        if (label := _label_place(row)) is None and not self._lacks_text(row):
            return {}
        filled = {place: text for place, cell in enumerate(row.cells) if (text := cell.strip())}
        kinds = {place: kind_of(text) for place, text in filled.items() if place != label}
        if not set(kinds.values()) <= {*_NUMBERS, "missing"}:
            return {}
        return {place: filled[place] for place, kind in kinds.items() if kind in _NUMBERS}

    def _lacks_text(self, row: Row) -> bool:
        """Whether a cell is empty in a column that always has a word or a date."""
        empty = [place for place, cell in enumerate(row.cells[:100]) if not cell.strip()]

        def is_always_text(place: int) -> bool:
            cells = (other.cells[place : place + 1] for other in self._each_above(row))
            return all(cell and kind_of(cell[0]) in ("word", "moment") for cell in cells)

        return any(map(is_always_text, empty)) and any(self._each_above(row))

    def _is_totals(self, row: Row, columns: Columns) -> bool:
        if not (figures := self._figures(row)):
            return False
        label = _label_place(row)
        if label is not None and self._is_among_values(row, label):
            return True
        sums = _are_sums([*figures.values()], columns([*figures]))
        # Short numbers add up by chance.
        digits = [len(re.sub(r"\D", "", text)) for text in compress(figures.values(), sums)]
        if label is not None and all(sums):
            return sum(digits) > 1
        if label is not None:
            # In a table of rates, a full row gives the overall ones, and counts as one of its rows.
            gives_rates = any(text.endswith("%") for text in figures.values()) and not self._lacks_text(row)
            return max(digits, default=0) > 2 and not gives_rates
        # So do two round ones, as in 100, 200, 300.
        is_round = all(len(re.sub(r"\D", "", text).strip("0")) < 3 for text in figures.values())
        if all(sums) and max(digits) > 2 and not (is_round and len(self._above(row)) < 3):
            raise InputError(
                "the last row has no label, but holds the sums of the rows above.",
                place=f"{self.source}, line {row.line}",
                remedy=[
                    "Give ",
                    Setting("totals", True),
                    " to leave it out, or ",
                    Setting("totals", False),
                    " if it is data.",
                ],
            )
        return False


def _has_gap(row: Row, following: Row) -> bool:
    return following.line > row.last_line + 1


def _label_place(row: Row) -> int | None:
    place = next((place for place, cell in enumerate(row.cells) if cell.strip()), 0)
    return place if _LABEL.fullmatch(row.cells[place].strip(" :*")) else None


def _are_sums(figures: Sequence[str], stretches: Iterable[Sequence[pa.Array]]) -> list[bool]:
    """Whether each figure is the sum of two or more other cells of its column, with either decimal mark."""
    sums = {(at, mark): [0.0, 0] for at in range(len(figures)) for mark in ".,"}
    for columns in stretches:
        for (at, mark), found in sums.items():
            numbers = _as_numbers(columns[at], mark)
            found[0] += pc.sum(numbers).as_py() or 0
            found[1] += pc.sum(pc.not_equal(numbers, 0)).as_py() or 0

    def is_sum(at: int, mark: str) -> bool:
        (whole, count), figure = sums[at, mark], _as_numbers(pa.array([figures[at]]), mark)[0].as_py()
        if figure is None or count < 2 + bool(figure):
            return False
        # Each cell may have been rounded on its own.
        decimals = re.search(rf"[{mark}](\d+)\D*$", figures[at])
        rounding = math.sqrt(count) / 2 / 10 ** len(decimals[1]) if decimals else 0
        return math.isclose(whole - figure, figure, rel_tol=1e-11, abs_tol=rounding)

    def is_zeros(at: int) -> bool:
        return not sums[at, "."][1]

    verdicts = [is_sum(at, ".") or is_sum(at, ",") for at in range(len(figures))]
    return [verdict or (any(verdicts) and is_zeros(at)) for at, verdict in enumerate(verdicts)]


def _as_numbers(texts: pa.Array, decimal_mark: str) -> pa.Array:
    """Null where there is none."""
    other_mark = ".,".replace(decimal_mark, "")
    texts = pc.replace_substring_regex(texts, rf"[\s\pZ\p{{Sc}}%')+{other_mark}]", "")
    texts = pc.replace_substring_regex(texts, r"^[(\x{2212}](.*)|^(.*)-$", r"-\1\2")
    texts = pc.replace_substring(texts, decimal_mark, ".")
    return pc.if_else(pc.match_substring_regex(texts, r"(?i)^-?\d*\.?\d+(e-?\d\d?)?$"), texts, None).cast(pa.float64())


@dataclass(frozen=True)
class Trimmer:
    """Takes out of a text file's batches the rows that look like data but are not: a repeated header, and the footer.

    `read` maps a function over all the file's batches, untrimmed. `separator` joins a skipped row's cells.
    """

    source: str
    heading: Heading
    options: HeadingOptions
    read: Callable[[Callable[[FileBatch], Any]], Iterator[Any]]
    separator: str

    def trimmed(self, batch: FileBatch, *, may_be_last: bool = True) -> FileBatch:
        found = [(row, "header") for row in self._repeated_headers(batch)]
        # A batch does not know whether it is the last. So if one ends as a footer might, the file is read again.
        if may_be_last and any(map(self.rules.may_end_with, _last_rows(batch, 1))):
            found += [(row, self._footer[row.line]) for row in _last_rows(batch, MOST_ROWS) if row.line in self._footer]
        if not found:
            return batch
        aside = set_aside([(row.line, self.separator.join(row.cells), reason) for row, reason in found])
        return replace(batch.without(aside["lineno"]), skipped=in_line_order(batch.skipped, aside))

    def _repeated_headers(self, batch: FileBatch) -> list[Row]:
        """As where files were joined, each perhaps with its byte-order mark."""
        header, table = self.heading.header, batch.table
        if len(header) != 1 or self.options.label_lines or table.num_columns < 2 or header[0].kinds[1:2] != ["word"]:
            return []
        names = [*header[0].cells[: table.num_columns]]
        alike = pc.equal(table.column(1), pa.scalar(names[1].encode(errors="surrogateescape")))
        if not pc.any(alike).as_py():
            return []
        rows = rows_of(table.filter(alike), pc.filter(batch.lines, alike))
        return [row for row in rows if [row.cells[0].removeprefix("\ufeff"), *row.cells[1:]] == names]

    @property
    def rules(self) -> FooterRules:
        return FooterRules(self.source, self.heading.body, self.options.totals)

    @cached_property
    def _footer(self) -> Mapping[int, str]:
        last: list[Row] = []
        for rows in self.read(partial(_last_rows, count=MOST_ROWS)):
            last = [*last, *rows][-MOST_ROWS:]
        return self.rules.footer(last, lambda places: self.read(partial(_texts, places=places)))


def _texts(batch: FileBatch, places: Sequence[int]) -> list[pa.ChunkedArray]:
    return [
        pc.replace_substring_regex(column, r"[\x80-\xff]", "").cast(pa.string())
        if column.type == pa.binary()
        else column
        for column in batch.table.select(places).columns
    ]


def _last_rows(batch: FileBatch, count: int) -> list[Row]:
    assert batch.lines is not None
    start = max(len(batch.lines) - count, 0)
    return rows_of(batch.table[start:], batch.lines[start:])


def rows_of(table: pa.Table, lines: pa.Array) -> list[Row]:
    columns = (
        [cell if isinstance(cell, str) else readable(cell) for cell in column.to_pylist()] for column in table.columns
    )
    rows = zip(zip(*columns, strict=True), lines.to_pylist(), strict=True)
    return [Row(cells, line, line + "".join(cells).count("\n")) for cells, line in rows]
