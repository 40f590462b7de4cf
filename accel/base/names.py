"""Matching the names that users type against the names that exist."""

from collections.abc import Collection, Iterable

from accel.base.errors import DatasetUsageError

_MOST_LISTED = 20


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest name or, failing that, the choices."""
    import difflib

    by_folded = {_fold(name): name for name in known}
    if nearest := difflib.get_close_matches(_fold(typed), by_folded, n=1):
        return f" Did you mean {by_folded[nearest[0]]!r}?"
    if 0 < len(by_folded) <= _MOST_LISTED:
        return f" Choose from: {', '.join(by_folded.values())}."
    return ""


def find_column(typed: str, columns: Collection[str]) -> str | None:
    """The column with exactly this name, or else the only one that differs in case or outer spaces."""
    if typed in columns:
        return typed
    loose = [name for name in columns if _fold(name) == _fold(typed)]
    if len(loose) > 1:
        raise DatasetUsageError(f"Column {typed!r} could be {' or '.join(map(repr, loose))}. Spell it exactly.")
    return loose[0] if loose else None


def match_column(typed: str, columns: Collection[str], owner: str) -> str:
    """Like `find_column`, but a miss is an error that names `owner` and the nearest column."""
    found = find_column(typed, columns)
    if found is None:
        raise DatasetUsageError(f"{owner} has no column {typed!r}.{suggestion(typed, columns)}")
    return found


def _fold(name: str) -> str:
    return name.strip().casefold()
