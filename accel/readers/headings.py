"""Reading the top of a table as a person would: which rows are titles, and whether the next names the columns.

CSV files, worksheets and fixed-width files share these rules. When in doubt, the first row is the header.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from accel.base.errors import InputError, Setting, UserError
from accel.base.parallel import unlocked_cached_property

MOST_COLUMNS = 20_000
SAMPLE_ROWS = 200

_ROWS_COMPARED = 30
_CELLS_COMPARED = 100
_MOST_FULL_TITLES = 10
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_KINDS = re.compile(
    r"(?P<year>(?:19|20)\d\d)"
    r"|(?P<moment>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[ T]\d.*)?|\d\d?:\d\d[-+:.\d ]*(?:[ap]m|z)?"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}(?: \d.*)?|{_MONTH} \d\d?, \d{{4}})"
    r"|(?P<number>[-+(\u2212]?[$€£¥]? ?-?(?:\d+(?:[,.' \xa0]\d\d\d?)*(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)? ?[$€£%]?[-)]?)"
    r"|(?P<address>https?://\S+|[^@\s]+@[\w-]+\.[\w.]+)"
    r"|(?P<missing>|-+|\?|#?n/?a|nan|null|none|unknown)",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"(?:in )?(?:[$€£¥%‰°]|[°º] ?[CFK]|deg(?:rees?)?(?: ?[CF])?|EUR|USD|GBP|CHF|JPY|SEK|pp[mb]|dB|rpm|mph"
    r"|[kMGT]?(?:Wh?|Hz|B|Pa|J)|hPa|m?bar|psi|[mk]?[VAN]|K|k?cal|[kmµμ]?g|t|lbs?|oz|[kcmµμn]?m[23²³]?|ft|mi|ha|[md]?[lL]"
    r"|m?mol|[mµμn]?s|sec|min|h|hours|days|years|pcs)(?:/\w{1,4})*"
)
_BRACKETED = re.compile(r"\(.+\)|\[.+]")
_USUAL_NAME = re.compile(
    r"id|name|date|datum|day|month|year|time|age|amount|price|cost|value|sum|total|count|qty|quantity|balance|e-?mail",
    re.IGNORECASE,
)


class BadOption(UserError):
    """A value that no file could suit."""

    def __init__(self, option: str, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy=remedy)
        self.option = option


class EmptyError(InputError):
    """A file or a sheet has neither names nor rows."""


def kind_of(cell: str) -> str:
    """year, moment, number, address, missing or word."""
    return _kind_of_short(cell) if len(cell) < 200 else "word"


@lru_cache(maxsize=1024)
def _kind_of_short(cell: str) -> str:
    found = _KINDS.fullmatch(cell.strip())
    return (found and found.lastgroup) or "word"


@dataclass
class Row:
    """A row that is not empty, from line `line` to line `last_line`.

    A folder may have thousands of small files, so the rules look at no more cells than they must.
    """

    cells: Sequence[str]
    line: int
    last_line: int

    @property
    def lines(self) -> range:
        return range(self.line, self.last_line + 1)

    def __post_init__(self) -> None:
        # The number of cells, less the empty ones at the end.
        self.extent = len(self.cells)
        while self.extent and not self.cells[self.extent - 1].strip():
            self.extent -= 1

    @unlocked_cached_property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))

    @unlocked_cached_property
    def kinds(self) -> list[str]:
        return list(map(kind_of, self.cells[:_CELLS_COMPARED]))

    def has_only(self, *kinds: str) -> bool:
        return all(map(kinds.__contains__, map(kind_of, self.cells[:_CELLS_COMPARED])))


@dataclass(frozen=True, kw_only=True)
class HeadingOptions:
    """What the user says about the rows around the data. None leaves it to be inferred."""

    skip_lines: int | None = None
    label_lines: int | None = None
    labels: Sequence[str] = ()
    strip_labels: bool = True
    totals: bool | None = None

    def __post_init__(self) -> None:
        for name, count in ("skip_lines", self.skip_lines), ("label_lines", self.label_lines):
            if count is not None and count < 0:
                raise BadOption(name, f"The '{name}' option cannot be {count}.", "Give 0 or more.")

    @property
    def sample_lines(self) -> int:
        return (self.skip_lines or 0) + (self.label_lines or 0) + SAMPLE_ROWS


@dataclass(frozen=True)
class Heading:
    """The lines up to `last_line` are not data. `body` is the sample's rows below them."""

    names: Sequence[str]
    titles: Sequence[Row]
    header: Sequence[Row]
    body: Sequence[Row]
    last_line: int
    details: Mapping[str, str]
    units: Sequence[Row]
    skip_lines: int

    def reason_for(self, line: int) -> str | None:
        """Why a line is skipped, unless it is only empty."""
        kinds = {"title": self.titles, "units": self.units}
        found = (kind for kind, rows in kinds.items() for row in rows if line in row.lines)
        return "skip_lines" if line <= self.skip_lines else next(found, None)


def read_heading(source: str, rows: Sequence[Row], options: HeadingOptions) -> Heading:
    """From the first rows of a table, not counting those that `skip_lines` covers."""
    if not rows and not options.labels:
        below = f" below line {options.skip_lines}" if options.skip_lines else ""
        kind = InputError if options.skip_lines else EmptyError
        raise kind(f"{source} is empty{below}.", remedy="It needs at least a line of column names.")
    if (widest := max((len(row.cells) for row in rows), default=0)) > MOST_COLUMNS:
        raise InputError(
            f"{source} has {widest:,} columns. The limit is {MOST_COLUMNS:,}.", remedy="Check its line ends."
        )
    label_lines = 0 if options.labels and options.label_lines is None else options.label_lines
    # With several header rows, the upper ones look like titles.
    infer_titles = options.skip_lines is None and rows and (label_lines or 0) < 2
    count = _count_titles(rows, has_header=label_lines != 0) if infer_titles else 0
    if infer_titles and label_lines is None:
        count += _count_full_titles(source, rows[count:])
    titles, rows = rows[:count], rows[count:]
    unit_lines = 0
    if label_lines is None:
        label_lines = 0 if _is_data(rows[0], rows[1:]) else 1
        unit_lines = int(bool(label_lines) and len(rows) > 2 and _is_units(rows[1], rows[2:]))
    header, units = rows[:label_lines], rows[label_lines : label_lines + unit_lines]
    body = rows[label_lines + unit_lines :]
    labels = options.labels or (_labels(header) if header else [""] * usual([len(row.cells) for row in body]))
    above = [*titles, *header, *units]
    details = {"Header": _lines(header) if header else "none"}
    details |= {kind: _lines(found) for kind, found in {"Title rows": titles, "Units": units}.items() if found}
    names = unique_names([label.strip() for label in labels] if options.strip_labels else labels)
    last_line = above[-1].last_line if above else options.skip_lines or 0
    return Heading(names, titles, header, body, last_line, details, units, options.skip_lines or 0)


def unique_names(labels: Sequence[str]) -> list[str]:
    """An empty name becomes `column_3`, by its place, and the second `x` becomes `x_2`."""
    taken = set(labels)
    if len(taken) == len(labels) and "" not in taken:
        return list(labels)
    uses: Counter[str] = Counter()
    names = []
    for place, label in enumerate(labels, 1):
        name = base = label or f"column_{place}"
        uses[base] += 1
        if not label or uses[base] > 1:
            uses[base] -= 1
            while name in taken:
                uses[base] = max(uses[base], 1) + 1
                name = f"{base}_{uses[base]}"
            taken.add(name)
        names.append(name)
    return names


def usual(counts: Sequence[int]) -> int:
    """The commonest, or of several the first."""
    return counts[0] if 2 * counts.count(counts[0]) >= len(counts) else Counter(counts).most_common(1)[0][0]


def _lines(rows: Sequence[Row]) -> str:
    first, last = rows[0].line, rows[-1].last_line
    return f"line {first}" if first == last else f"lines {first} to {last}"


def _labels(header: Sequence[Row]) -> Sequence[str]:
    if len(header) == 1:
        return header[0].cells
    places = range(max(len(row.cells) for row in header))
    return [
        " ".join(filter(None, (cell.strip() for row in header for cell in row.cells[at : at + 1]))) for at in places
    ]


def _count_titles(rows: Sequence[Row], *, has_header: bool) -> int:
    """Titles are the rows above a header that is fuller than any of them, given some sign that it is one."""
    split = [row for row in rows if len(row.cells) > 1]
    table = split if len(split) > 1 and 2 * len(split) > len(rows) - rows.index(split[0]) else rows
    last_rows = table[len(table) // 2 :][::-1]
    width, extent = usual([len(row.cells) for row in last_rows]), usual([row.extent for row in last_rows])
    # One cell with no separators after it cannot be the header of a wider table.
    count = next((at for at, row in enumerate(rows) if not _is_remark(row, width)), 0)
    if count and has_header and _is_heading_of(rows[count - 1], rows[count:]):
        return count - 1
    fullest = 0
    for at in range(count + 1, len(rows) if has_header else 0):
        above, row, below = rows[at - 1], rows[at], rows[at + 1 :]
        if not above.cells[0].startswith("# "):
            fullest = max(fullest, above.filled)
        if fullest >= width:
            break
        if row.filled <= max(fullest, 1) or row.extent > width or len(row.cells) < extent or _is_data(row, below):
            continue
        after_gap = row.line > above.last_line + 1
        if not after_gap and _continues(above, row, below):
            continue
        set_apart = after_gap and (len(above.cells) != len(row.cells) or 2 * fullest <= row.filled)
        starts_block = after_gap and at > 1 and above.line == rows[at - 2].last_line + 1
        confirmed = _labels_values(row, below) and (starts_block or not _lacks_one_name(above, row))
        if confirmed or set_apart or (fullest == 1 and row.filled > 2 and at < 10):
            count = at
    return count


def _count_full_titles(source: str, rows: Sequence[Row]) -> int:
    """Titles that are as full as the header, which shows by its names right above columns of numbers or dates."""
    for at in range(min(len(rows) - 2, _MOST_FULL_TITLES), 0, -1):
        row, below = rows[at], rows[at + 1 :]
        are_names = row.has_only("word") and len(set(row.cells)) == len(row.cells) == len(below[0].cells)
        if not (are_names and (places := _value_places(below))) or _has_units(row, places):
            continue
        signs = _signs_of_titles(rows[:at], row, below, places)
        if signs > 1:
            return at
        if signs:
            raise InputError(
                "this row has words above numbers or dates, as a header has.",
                place=f"{source}, line {row.line}",
                remedy=[
                    "If it is the header, give ",
                    Setting("skip_lines", row.line - 1),
                    ". If it is data, give ",
                    Setting("label_lines", 1),
                    ".",
                ],
            )
    return 0


def _signs_of_titles(above: Sequence[Row], row: Row, below: Sequence[Row], places: Sequence[int]) -> int:
    """Words above numbers are no sign alone, since the first row of data may well have bad values."""
    has_captions = all(": " in f"{title.cells[0]} " and not title.cells[-1].endswith(":") for title in above)
    if has_captions and ":" not in row.cells[0]:
        return 2
    set_apart = row.line > above[-1].last_line + 1 and below[0].line == row.last_line + 1
    has_data_above = any(set(kinds_below(place, above[1:])) - {"word"} for place in places)
    if len(below) < 2 or has_data_above or (len(above) > 1 and not set_apart):
        return 0
    top = above[0]
    named = _has_usual_name([row.cells[place] for place in places]) and not _has_usual_name(top.cells)
    dated = top.kinds.count("moment") == 1 or (named and top.kinds.count("year") == 1)
    merged = len(top.cells) > 1 and len(set(top.cells)) == 1
    signs = set_apart + dated + merged
    return signs + (named or (len(places) > 1 and (set_apart or merged)))


def _has_usual_name(cells: Sequence[str]) -> bool:
    return any(_USUAL_NAME.fullmatch(cell.strip()) for cell in cells)


def _value_places(rows: Sequence[Row]) -> list[int]:
    """The columns that have numbers, dates or addresses, and no words."""
    columns = (kinds_below(place, rows) for place in range(len(rows[0].kinds)))
    return [place for place, kinds in enumerate(columns) if kinds and "word" not in kinds]


def _has_units(row: Row, places: Sequence[int]) -> bool:
    """Whether the row has units in these places, and nothing else that a data row would have."""
    filled = {place: row.cells[place].strip() for place, kind in enumerate(row.kinds) if kind != "missing"}
    units = {place for place, text in filled.items() if _UNIT.fullmatch(text.strip("()[]"))}
    measured = {filled[place].strip("()[]") for place in units.intersection(places)}
    # A lone letter could as well be a size or a grade.
    is_telling = any(len(text) > 1 or not text.isalpha() for text in measured)
    bracketed = {place for place, text in filled.items() if _BRACKETED.fullmatch(text)}
    if filled.keys() - units - bracketed:
        return is_telling and len(measured) > 1
    return is_telling or len(measured) > 1 or (len(row.cells) > 1 and not bracketed.isdisjoint(places))


def _is_units(row: Row, below: Sequence[Row]) -> bool:
    return row.has_only("word", "missing") and _has_units(row, _value_places(below))


def _is_remark(row: Row, width: int) -> bool:
    return len(row.cells) < width and (len(row.cells) == 1 or row.cells[0].startswith("# "))


def _is_heading_of(row: Row, below: Sequence[Row]) -> bool:
    """Directly above data, one cell is more likely a header that does not fit than a title, so it must be refused."""
    return below[0].line == row.last_line + 1 and not row.cells[0].startswith("#") and _is_data(below[0], below[1:])


def _continues(above: Row, row: Row, below: Sequence[Row]) -> bool:
    """Whether a column of numbers, dates or addresses runs through the row, which is then only fuller data."""
    return len(above.cells) == len(row.cells) and any(
        kind == over and kind in ("number", "moment", "address") and set(kinds_below(place, below)) == {kind}
        for place, (over, kind) in enumerate(zip(above.kinds, row.kinds, strict=True))
    )


def _lacks_one_name(row: Row, following: Row) -> bool:
    """A header with an unnamed column, as pandas writes its index, is not a title."""
    is_names = (
        set(row.kinds) <= {"word", "missing"} and not row.cells[0].rstrip().endswith(":") and row.cells[0][:2] != "# "
    )
    return is_names and len(row.cells) == len(following.cells) and 1 < row.filled == following.filled - 1


def kinds_below(place: int, below: Sequence[Row]) -> list[str]:
    kinds = (kind for row in below[:_ROWS_COMPARED] for kind in row.kinds[place : place + 1])
    return [kind for kind in kinds if kind != "missing"]


def _labels_values(row: Row, below: Sequence[Row]) -> bool:
    """Whether a word stands above a column of numbers, dates or addresses."""
    columns = (kinds_below(place, below) for place, kind in enumerate(row.kinds) if kind == "word")
    return any(kinds and 5 * kinds.count("word") < len(kinds) for kinds in columns)


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row has values, and they are like those below them."""
    values = {place: kind for place, kind in enumerate(row.kinds) if kind not in ("word", "missing")}
    if not values or _labels_values(row, below) or _is_numbering(row, list(values), below):
        return False
    columns = {place: kinds_below(place, below) for place in values}
    if set(values.values()) == {"year"}:
        return all(len(kinds) > 1 and set(kinds) == {"year"} for kinds in columns.values())
    alike = {"year": "number"}
    return all(
        not kinds or alike.get(values[place], values[place]) in {alike.get(kind, kind) for kind in kinds}
        for place, kinds in columns.items()
    ) and not _is_series_of_years(row, list(values))


def _is_series_of_years(row: Row, places: Sequence[int]) -> bool:
    return sum(row.kinds[place] == "year" for place in places) > max(2, len(places) // 2)


def _is_numbering(row: Row, places: Sequence[int], below: Sequence[Row]) -> bool:
    """Columns named 0, 1, 2, as pandas writes them, or 1, 2, 3 after a label."""
    cells = [row.cells[place].strip() for place in places]
    if len(cells) < 2 or not any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1)):
        return False
    if places[0] and (len(cells) > 2 or not row.cells[0]):
        return True
    return any(cell and not cell.strip().isdigit() for other in below[:1] for cell in other.cells[places[0] :][:2])
