"""How a file spells its rows, and what the user says about that."""

from dataclasses import dataclass, field

from accel.base.errors import UserError
from accel.readers.decoding import RAW, StandIns
from accel.readers.headings import HeadingOptions

# The parser takes only ASCII separators, so this one stands in for any other.
UNIT_SEPARATOR = "\x1f"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Lines end in LF, CRLF or CR, in any mix. Any of `quotes` can quote a field, and is doubled within it.

    With an `escape`, that character before a quote does the same. With `padded`, spaces after a separator are part
    of it.
    """

    separator: str = ","
    quotes: str = '"'
    escape: str = ""
    padded: bool = False
    comment: str = ""

    @property
    def is_standard(self) -> bool:
        """Whether Arrow reads the fields as they are."""
        return len(self.quotes) < 2 and not self.escape and not self.padded


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """None leaves a part to be inferred. docs/importing.md describes each."""

    separator: str | None = None
    quotes: str | bool | None = None
    escape: str | None = None
    newline: str = ""
    comment: str = ""
    encoding: str | None = None
    label_encoding: str = "utf-8"
    allow_bad: bool = False
    allow_extra_empty: bool = False
    skip_empty_lines: bool | None = None
    heading: HeadingOptions = field(default_factory=HeadingOptions)

    def __post_init__(self) -> None:
        if self.separator is not None and len(self._bare_separator) > 1:
            raise UserError(f"The separator cannot be {self.separator!r}. Give one character, such as ';' or '\\t'.")
        marks = {"quotes": self.quotes, "escape": self.escape, "comment": self.comment}
        for name, mark in marks.items():
            allowed = mark is None or (name == "quotes" and isinstance(mark, bool))
            if not allowed and not (isinstance(mark, str) and len(mark) < 2 and mark.isascii()):
                raise UserError(f"The '{name}' option cannot be {mark!r}. Give one ASCII character, or '' for none.")
        if len(self._line_end) > 1:
            raise UserError(f"The 'newline' option cannot be {self.newline!r}. Give one character.")
        given = [*self._bare_separator, *(self.quote_marks or ""), *self.comment, *self._line_end, *"\0\r\n"]
        given += self.escape or ""
        if clash := next((mark for mark in given if given.count(mark) > 1), None):
            raise UserError(
                f"{clash!r} cannot serve there. The separator, quotes, escape, comment and line end must all differ."
            )
        if self.encoding == RAW and max(given) > "\xff":
            raise UserError(f"With encoding='bytes', {max(given)!r} is not one byte. Give a Latin-1 character.")

    @property
    def _bare_separator(self) -> str:
        separator = self.separator or ""
        return separator[:1] + separator[1:].removesuffix(" ")

    @property
    def _line_end(self) -> str:
        return "" if self.newline in ("\n", "\r", "\r\n") else self.newline

    @property
    def quote_marks(self) -> str | None:
        return ("\"'" if self.quotes else "") if isinstance(self.quotes, bool) else self.quotes

    @property
    def parsed_separator(self) -> str | None:
        """The separator in the text that the parser sees."""
        if self.separator is None:
            return None
        return self._bare_separator if self.separator and self.separator.isascii() else UNIT_SEPARATOR

    def stand_ins(self) -> StandIns:
        """What to replace for the parser, and to put back in the cells. Unicode keeps U+FDD0 on for such use."""
        codec = "latin-1" if self.encoding == RAW else "utf-8"
        spare = [character.encode() for character in "\ufdd0\ufdd1\ufdd2"]
        pairs = []
        if self.separator and not self.separator.isascii():
            pairs += [
                (UNIT_SEPARATOR.encode(), spare[0]),
                (self._bare_separator.encode(codec), UNIT_SEPARATOR.encode()),
            ]
        if self._line_end:
            pairs += [(b"\n", spare[1]), (b"\r", spare[2]), (self._line_end.encode(codec), b"\n")]
        return pairs


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the top of a file says about the rows below.

    `surplus` is the number of empty fields that every row has beyond the named ones. It is one number for the
    whole file, because a lone row with a field too many is more likely to hold an unquoted separator.
    """

    dialect: Dialect
    names: tuple[str, ...]
    surplus: int = 0
    options: CsvOptions = field(default_factory=CsvOptions)

    @property
    def width(self) -> int:
        return len(self.names) + self.surplus
