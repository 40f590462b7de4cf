"""The syntax of records, as regular expressions over bytes.

A quote opens a quoted field only as the field's first character. Anywhere else it is text, as in `5" nail`,
so counting quotes does not tell whether a line end is inside a field.
"""

import re
import sys
from array import array
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from accel.formats.csv.dialect import Dialect

Bytes = bytes | bytearray

LINE_ENDS = b"\r\n"
# How far before a cut to start looking for a place that is known to be outside quotes.
_LOOK_BACK = 1 << 14


def _any_number_of(pattern: str) -> str:
    # Possessive, to need no memory for backtracking. Before Python 3.11.5 such a repeat keeps what its last,
    # failed round consumed, unless the last alternative fails without consuming anything.
    return f"(?:{pattern}|(?!))*+"


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode("ascii"))


class Grammar:
    def __init__(self, dialect: Dialect) -> None:
        self._quote = dialect.quote.encode()
        quote, separator = (rf"\x{ord(character):02x}" for character in (dialect.quote, dialect.separator))
        boundary = rf"{separator}\r\n"
        quoted = quote + _any_number_of(f"[^{quote}]++|{quote}{quote}") + quote
        self._separator = separator
        self._field = f"(?>{quoted}|(?!{quote})[^{boundary}]*+)"
        self._empty_field = f"(?:{quote}{quote})?"
        self.field = _compile(self._field)

        # These find where records end, and pass over faults within them.
        quotes = f"(?<![^{boundary}]){quoted}|(?<=[^{boundary}]){quote}++"
        record = _any_number_of(rf"[^{quote}\r\n]++|{quotes}")
        self.record = _compile(record + r"(?=[\r\n])")
        self._records = _compile(_any_number_of(rf"[\r\n]*+(?![\r\n]){record}(?=[\r\n])"))
        self._until_open_quote = _compile(_any_number_of(f"[^{quote}]++|{quotes}"))
        # An odd run of quotes after text either closes a field or is stray. Both leave us outside quotes.
        self._surely_outside = _compile(f"[^{quote}{boundary}]{quote}(?:{quote}{quote})*(?=[^{quote}])")

        # For RE2, which is several times faster than `re` and runs in parallel, but says only yes or no.
        strict = f"{quote}(?:[^{quote}]|{quote}{quote})*{quote}|[^{quote}{boundary}][^{boundary}]*"
        self._well_quoted = rf"\A(?:(?:{strict})?[{boundary}])*\z"

    def last_record_end(self, data: Bytes) -> int:
        """Where the line end of the last whole record is, or 0. `data` starts between two records."""
        near_end = self._outside_quotes(data, max(len(data) - _LOOK_BACK, 0))
        end = match_end(self._records, data, near_end)
        return end if end > near_end else match_end(self._records, data, 0)

    def _outside_quotes(self, data: Bytes, near: int) -> int:
        if found := self._surely_outside.search(data, near):
            return found.end()
        # Stopping at a line end splits no run of quotes.
        stop = max(data.rfind(b"\n", 0, near), data.rfind(b"\r", 0, near), 0)
        if data.find(self._quote, 0, stop) < 0:
            return stop
        return match_end(self._until_open_quote, data, 0, stop)

    def is_well_quoted(self, data: Bytes, stop: int) -> bool:
        """Whether every quoted field before `stop` is closed, and ends at its closing quote."""
        if data.find(self._quote, 0, stop) < 0:
            return True
        offsets = pa.py_buffer(array("q", [0, stop]))
        whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
        return bool(pc.match_substring_regex(whole, self._well_quoted)[0].as_py())

    def good_rows(self, named: int, surplus: int) -> re.Pattern[bytes]:
        """Matches line ends and rows of this shape, up to the first row that is not."""
        more = f"(?:{self._separator}{self._field}){{{named - 1}}}"
        empty = f"(?:{self._separator}{self._empty_field}){{{surplus}}}"
        return _compile(_any_number_of(rf"[\r\n]++|{self._field}{more}{empty}[\r\n]"))


@cache
def grammar_of(dialect: Dialect) -> Grammar:
    return Grammar(dialect)


def match_end(pattern: re.Pattern[bytes], data: Bytes, start: int, stop: int = sys.maxsize) -> int:
    """Where a match at `start` ends, or `start` if there is none."""
    found = pattern.match(data, start, stop)
    return found.end() if found else start
