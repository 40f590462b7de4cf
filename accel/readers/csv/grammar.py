"""The syntax of records, as regular expressions over bytes. Each is compiled when a file first needs it.

A quote opens a quoted field only as the field's first character. Anywhere else it is text, as in `5" nail`,
so counting quotes does not tell whether a line end is inside a field.
"""

import re
import sys
from array import array
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from accel.readers.csv.dialect import Dialect

Bytes = bytes | bytearray

LINE_ENDS = b"\r\n"
# How far before a cut to start looking for a place that is known to be outside quotes.
_LOOK_BACK = 1 << 14


def _any_number_of(pattern: str) -> str:
    # Possessive, to need no memory for backtracking. Before Python 3.11.5 such a repeat keeps what its last,
    # failed round consumed, unless the last alternative fails without consuming anything.
    return f"(?:{pattern}|(?!))*+"


@cache
def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode("ascii"))


def _literal(characters: str) -> str:
    return "".join(rf"\x{ord(character):02x}" for character in characters)


class Grammar:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._separator = _literal(dialect.separator)
        self._quotes = _literal(dialect.quotes)
        self._boundary = rf"{self._separator}\r\n"
        self._padding = rf"(?:(?<={self._separator}) *+)?+" if dialect.padded else ""
        self._quoted = "|".join(self._quoted_by(_literal(quote)) for quote in dialect.quotes) or "(?!)"
        self._bare = (f"(?![{self._quotes}])" if dialect.quotes else "") + f"[^{self._boundary}]*+"
        self._field = f"{self._padding}(?>{self._quoted}|{self._bare})"
        self._empty_field = self._padding + f"(?:{'|'.join(_literal(quote * 2) for quote in dialect.quotes)})?"
        self._comment = rf"{_literal(dialect.comment)}[^\r\n]*+" if dialect.comment else "(?!)"

    def _quoted_by(self, quote: str) -> str:
        escape = _literal(self._dialect.escape)
        escaped = rf"|{escape}[\s\S]" if escape else ""
        return quote + _any_number_of(f"[^{quote}{escape}]++|{quote}{quote}{escaped}") + quote

    @property
    def field(self) -> re.Pattern[bytes]:
        return _compile(self._field)

    def has_quotes(self, data: Bytes, stop: int) -> bool:
        return any(data.find(quote, 0, stop) >= 0 for quote in self._dialect.quotes.encode())

    def last_record_end(self, data: Bytes) -> int:
        """Where the line end of the last whole record is, or 0. `data` starts between two records.

        Faults within records are passed over.
        """
        if not self.has_quotes(data, len(data)):
            return _last_line_end(data)
        if not self._dialect.is_standard or self._dialect.comment:
            field = f"{self._padding}(?>(?:{self._quoted})[^{self._boundary}]*+|{self._bare})"
            record = f"(?>{self._comment}|{field}{_any_number_of(self._separator + field)})"
            return match_end(_records(record), data, 0)
        records = _records(_any_number_of(rf"[^{self._quotes}\r\n]++|{self._quote_runs}"))
        near_end = self._outside_quotes(data, max(len(data) - _LOOK_BACK, 0))
        end = match_end(records, data, near_end)
        return end if end > near_end else match_end(records, data, 0)

    @property
    def _quote_runs(self) -> str:
        return f"(?<![^{self._boundary}]){self._quoted}|(?<=[^{self._boundary}]){self._quotes}++"

    def _outside_quotes(self, data: Bytes, near: int) -> int:
        quote = self._quotes
        # An odd run of quotes after text either closes a field or is stray. Both leave us outside quotes.
        surely_outside = _compile(f"[^{quote}{self._boundary}]{quote}(?:{quote}{quote})*(?=[^{quote}])")
        if found := surely_outside.search(data, near):
            return found.end()
        # Stopping at a line end splits no run of quotes.
        stop = max(data.rfind(b"\n", 0, near), data.rfind(b"\r", 0, near), 0)
        return match_end(_compile(_any_number_of(f"[^{quote}]++|{self._quote_runs}")), data, 0, stop)

    def is_well_quoted(self, data: Bytes, stop: int) -> bool:
        """Whether every quoted field before `stop` is closed, and ends at its closing quote."""
        if not self.has_quotes(data, stop):
            return True
        if not self._dialect.is_standard:
            return match_end(_compile(_any_number_of(f"{self._field}[{self._boundary}]")), data, 0, stop) == stop
        # RE2 is several times faster than `re` and runs in parallel, but says only yes or no.
        quote, boundary = self._quotes, self._boundary
        field = f"{quote}(?:[^{quote}]|{quote}{quote})*{quote}|[^{quote}{boundary}][^{boundary}]*"
        return bool(
            pc.match_substring_regex(as_one_value(data, stop), rf"\A(?:(?:{field})?[{boundary}])*\z")[0].as_py()
        )

    def good_rows(self, named: int, surplus: int) -> re.Pattern[bytes]:
        """Matches line ends and rows of this shape, up to the first row that is not, or a comment."""
        more = f"(?:{self._separator}{self._field}){{{named - 1}}}"
        empty = f"(?:{self._separator}{self._empty_field}){{{surplus}}}"
        return _compile(_any_number_of(rf"[\r\n]++|(?!{self._comment}){self._field}{more}{empty}[\r\n]"))

    def without_extra_empty(self, data: Bytes, named: int) -> bytes:
        """The rows, less any empty fields after the named ones."""
        more = f"{self._separator}{self._field}"
        row = rf"(?>{self._comment}|{self._field}(?:{more}){{0,{named - 1}}}+)"
        extra = rf"(?:{self._separator}{self._empty_field})++(?=[\r\n])"
        pattern = _compile(rf"([\r\n]++{row})(?:{extra}|({_any_number_of(more)}))")
        return b"".join(filter(None, pattern.split(data)))

    def standardised(self, data: Bytes) -> bytes:
        """Well-quoted rows in the standard dialect, with the first of the quotes. Every line stays where it is."""
        dialect = self._dialect
        parts = _compile(f"(?<![^{self._boundary}]){self._padding}({self._quoted})").split(data)
        if dialect.padded:
            outside = pa.array(parts[::2], pa.binary())
            parts[::2] = pc.replace_substring_regex(outside, f"({self._separator}) +", r"\1").to_pylist()
        if len(parts) > 1:
            parts[1::2] = _requoted(pa.array(parts[1::2], pa.binary()), dialect).to_pylist()
        return b"".join(parts)


def _requoted(fields: pa.Array, dialect: Dialect) -> pa.Array:
    inside = texts = pc.binary_slice(fields, 1, -1)
    for quote in dialect.quotes:
        mark, escape = _literal(quote), _literal(dialect.escape)
        pattern, kept = (
            (f"{mark}({mark})|{escape}([{mark}{escape}])", r"\1\2") if escape else (f"{mark}({mark})", r"\1")
        )
        texts = pc.if_else(pc.starts_with(fields, quote), pc.replace_substring_regex(inside, pattern, kept), texts)
    standard = dialect.quotes[0].encode()
    return pc.binary_join_element_wise(standard, pc.replace_substring(texts, standard, standard * 2), standard, b"")


def _records(record: str) -> re.Pattern[bytes]:
    return _compile(_any_number_of(rf"[\r\n]*+(?![\r\n]){record}(?=[\r\n])"))


def _last_line_end(data: Bytes) -> int:
    """Where the last line with any text ends."""
    end = data.rfind(b"\n")
    end = max(end, data.rfind(b"\r", end + 1), 0)
    if end and data[end - 1] in LINE_ENDS:
        start = max(end - 8, 0)
        end = start + len(near) if (near := data[start:end].rstrip(LINE_ENDS)) else len(data[:end].rstrip(LINE_ENDS))
    return end


def as_one_value(data: Bytes, stop: int) -> pa.Array:
    """`data[:stop]` for Arrow's kernels, without a copy."""
    offsets = pa.py_buffer(array("i", [0, stop]))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])


@cache
def grammar_of(dialect: Dialect) -> Grammar:
    return Grammar(dialect)


def match_end(pattern: re.Pattern[bytes], data: Bytes, start: int, stop: int = sys.maxsize) -> int:
    """Where a match at `start` ends, or `start` if there is none."""
    found = pattern.match(data, start, stop)
    return found.end() if found else start
