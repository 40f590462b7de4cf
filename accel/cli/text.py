"""Users' text in lines and columns, made harmless for a terminal."""

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Names come from users' files, and must not be able to move the cursor or start a new line."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def aligned(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    """The rows as lines, with each column as wide as its widest cell."""
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_width, column)) for column in zip(*table, strict=True)]
    return [(indent + "  ".join(map(_padded, row, widths))).rstrip() for row in table]


def cell_width(text: str) -> int:
    """How many of a terminal's columns it takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_width(text))
