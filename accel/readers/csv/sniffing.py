"""Inferring a dialect: read the first lines in each way that they allow, and keep the way that gives a table."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from accel.base.errors import InputError
from accel.readers.csv.dialect import UNIT_SEPARATOR, CsvOptions, Dialect
from accel.readers.csv.pieces import MOST_RECORD_BYTES
from accel.readers.headings import Row, kind_of, usual

SEPARATORS = "\t;|,"
_QUOTED_FIELD = re.compile(r'(?<![^\t\r\n])"(?:[^"]|"")*+"(?![^\t\r\n])')
_PROSE_COMMA = re.compile(r", ")


@dataclass(frozen=True)
class Trial:
    """The sample as one dialect reads it. `broken` has the first line of each record that it cannot read."""

    dialect: Dialect
    rows: Sequence[Row]
    broken: Sequence[int]

    @cached_property
    def table(self) -> list[Row]:
        """The rows that have the usual number of fields, apart from empty ones at the end."""
        split = [row for row in self.rows if len(row.cells) > 1]
        if not split:
            return []
        width, extent = usual([len(row.cells) for row in split]), usual([row.extent for row in split])
        return [row for row in split if len(row.cells) == width or row.extent == extent]

    @property
    def is_table(self) -> bool:
        """Whether the separator splits the first row, or else most rows from some point on."""
        if not self.table or len(self.rows[0].cells) > 1:
            return bool(self.table)
        first = self.table[0]
        below = [row for row in self.rows if row.line >= first.line]
        if len(below) == 1:
            return first.line > self.rows[-2].last_line + 1 or len(first.cells) > 2
        return 2 * len(self.table) > len(below)

    @property
    def splits_only_values(self) -> bool:
        """As in one column of `1,5` or of `Lee, Ann`, below its name."""
        rows = self.rows
        if self.dialect.separator != "," or not self.table or len(rows[0].cells) > 1:
            return False
        lines = [",".join(row.cells) for row in rows if len(row.cells) > 1]
        if all(kind_of(line) != "word" for line in lines):
            return True
        # Numbers after a comma and a space are more likely a padded table below a title.
        has_values = any(kind != "word" for row in self.table for kind in row.kinds[1:])
        return not has_values and not any("," in _PROSE_COMMA.sub("", line) for line in lines)

    @property
    def agreement(self) -> tuple[float, int]:
        return len(self.table) / (len(self.rows) + len(self.broken)), -self.table[0].line

    @property
    def untidy_cells(self) -> int:
        """Those that look as if another separator should have split them."""
        cells = (cell for row in self.table[:20] for cell in row.cells[:100])
        return sum(
            any(mark in _PROSE_COMMA.sub("", cell) for mark in SEPARATORS + '"') and kind_of(cell) != "number"
            for cell in cells
        )


def sniff(source: str, lines: Sequence[str], options: CsvOptions, *, first_line: int, complete: bool) -> Trial:
    """`lines` keep their line ends. Unless they are the `complete` file, the last record may be cut short."""
    text = "".join(lines)

    def best_with(separator: str) -> Trial:
        trials = [_try(dialect, lines, first_line, complete) for dialect in _dialects(separator, text, options)]
        return max(
            trials, key=lambda trial: len(trial.table or trial.rows) / (len(trial.rows) + len(trial.broken) or 1)
        )

    if options.parsed_separator:
        return best_with(options.parsed_separator)
    taken = f"{options.quote_marks or ''}{options.escape or ''}{options.comment}"
    free = [separator for separator in SEPARATORS if separator not in taken]
    trials = {separator: best_with(separator) for separator in free if separator in text}
    tables = [trial for trial in trials.values() if trial.is_table and not trial.splits_only_values]
    if not tables:
        # One column. A comma further down is refused as a ragged row, unless commas are seen to be text.
        return best_with(UNIT_SEPARATOR if "," in trials and trials[","].splits_only_values else free[-1])
    most = max(trial.agreement for trial in tables)
    tables = [trial for trial in tables if trial.agreement == most]
    if len(tables) > 1:
        tables.sort(key=lambda trial: (trial.untidy_cells, -len(trial.table[0].cells)))
        one, other = ((trial.untidy_cells, len(trial.table[0].cells)) for trial in tables[:2])
        # A tab is hardly ever part of a cell.
        if one == other and tables[0].dialect.separator != "\t":
            either = " or ".join(repr(trial.dialect.separator) for trial in tables[:2])
            raise InputError(
                f"{source}, line {-most[1]}: the separator could be {either}. Give the 'separator' option."
            )
    return tables[0]


def _dialects(separator: str, text: str, options: CsvOptions) -> Iterator[Dialect]:
    """The likeliest first. The unusual ones are tried only where the text shows signs of them."""
    quotes = '"'.replace(separator, "") if options.quote_marks is None else options.quote_marks
    padded = bool(options.separator and options.separator[1:])
    plain = Dialect(
        separator=separator, quotes=quotes, escape=options.escape or "", padded=padded, comment=options.comment
    )
    if options.quotes is None and separator != "'" and _has_single_quotes(separator, text):
        plain = replace(plain, quotes="'")
    mark = plain.quotes[:1]
    if mark and options.separator is None and f"{separator} {mark}" in text and _has_padded_quotes(plain, text):
        plain = replace(plain, padded=True)
    yield plain
    if mark and options.escape is None and f"\\{mark}" in text and separator != "\\":
        yield replace(plain, escape="\\")
    # Tab-separated files are often written with no quoting at all.
    if separator == "\t" and options.quotes is None and '"' in text and not _QUOTED_FIELD.search(text):
        yield replace(plain, quotes="")


def _has_single_quotes(separator: str, text: str) -> bool:
    """Whether most lines have fields in single quotes, and none in double."""
    if "'" not in text or text.startswith('"') or f'{separator}"' in text or '\n"' in text:
        return False
    boundary = re.escape(separator) + r"\r\n"
    quoted = re.findall(rf"(?<![^{boundary}])'(?:[^'\r\n]|'')*+'(?![^{boundary}])", text)
    opened = re.findall(rf"(?<![^{boundary}])'(?![{boundary}])", text)
    return len(quoted) >= max(len(opened), 2, len(text.splitlines()) // 2)


def _has_padded_quotes(dialect: Dialect, text: str) -> bool:
    """Whether whole fields are quoted after a separator and a space, as in `1, "Lee, Ann"`, and all are padded."""
    separator, quote = re.escape(dialect.separator), re.escape(dialect.quotes[0])
    field = rf"{quote}(?:[^{quote}]|{quote}{quote})*+{quote}(?![^{separator}\r\n])"
    unquoted = re.sub(rf"(?<![^{separator}\r\n])( *){field}", r"\1" + "\0", text)
    return f"{dialect.separator} \0" in unquoted and not re.search(rf"{separator}[^ \r\n]", unquoted)


def _try(dialect: Dialect, lines: Sequence[str], first_line: int, complete: bool) -> Trial:
    if len(dialect.quotes) > 1:
        both = [_try(replace(dialect, quotes=quote), lines, first_line, complete) for quote in dialect.quotes]
        return replace(max(both, key=lambda trial: len(trial.table)), dialect=dialect)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_RECORD_BYTES))
    at_record_start = True

    def uncommented() -> Iterator[str]:
        nonlocal at_record_start
        for line in lines:
            is_comment = at_record_start and dialect.comment and line.startswith(dialect.comment)
            at_record_start = False
            yield "\n" if is_comment else _with_doubled_quotes(line, dialect)

    reader = csv.reader(
        uncommented(),
        delimiter=dialect.separator,
        quotechar=dialect.quotes or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
        skipinitialspace=dialect.padded,
        strict=True,
    )
    rows, broken = list[Row](), list[int]()
    while reader.line_num < len(lines):
        line, at_record_start = first_line + reader.line_num, True
        try:
            cells = next(reader)
        except csv.Error:
            if complete or reader.line_num < len(lines) or not rows:
                broken.append(line)
        else:
            if any(map(str.strip, cells)):
                rows.append(Row(cells, line, first_line + reader.line_num - 1))
    return Trial(dialect, rows, broken)


def _with_doubled_quotes(line: str, dialect: Dialect) -> str:
    """The csv module's own escapes would also drop the backslash from `C:\\data`."""
    if not dialect.escape:
        return line
    escaped = dialect.escape + dialect.quotes, dialect.quotes * 2
    return dialect.escape.join(part.replace(*escaped) for part in line.split(dialect.escape * 2))
