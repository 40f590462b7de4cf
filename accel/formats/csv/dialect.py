"""How a file spells its rows."""

from dataclasses import dataclass

from accel.error import UserError


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Lines end in LF, CRLF or CR, in any mix. Within quotes, a doubled quote stands for one."""

    separator: str = ","
    quote: str = '"'

    def __post_init__(self) -> None:
        if len(self.separator) != 1 or not self.separator.isascii() or self.separator in f"\0\r\n{self.quote}":
            raise UserError(
                f"The separator cannot be {self.separator!r}. "
                "Give one ASCII character other than a quote or a line end, such as ';' or '\\t'."
            )


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the top of a file says about the rows below.

    `surplus` is the number of empty fields that every row has beyond the named ones. It is one number for the
    whole file, because a lone row with a field too many is more likely to hold an unquoted separator.
    """

    dialect: Dialect
    names: tuple[str, ...]
    surplus: int = 0

    @property
    def width(self) -> int:
        return len(self.names) + self.surplus
