"""Names and values as SQL text.

DuckDB ignores case in names and has no empty name. So a column that would clash goes by its name plus a mark,
and the user's SQL is respelled to match. The marks are taken off whatever comes back.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from string import ascii_lowercase, ascii_uppercase

from accel.base.names import folded

_MARK = "\u2063"
_MARKED = re.compile(f"{_MARK}[0-9a-f]*{_MARK}")
_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_TOKEN = re.compile(
    r"""--[^\n\r]* | /\*.*?\*/ | [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | (?P<tag>\$\w*\$).*?(?P=tag) | [0-9]\w*
    | "(?P<quoted>(?:[^"]|"")*)" | (?P<word>(?:\w|[^\0-\x7f])(?:[\w$]|[^\0-\x7f])*)(?P<call>\s*\()? | [();]""",
    re.VERBOSE | re.DOTALL,
)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def unmarked(text: str) -> str:
    return _MARKED.sub("", text)


def caseless(name: str) -> str:
    """As DuckDB compares names: only ASCII letters have a case."""
    return name.translate(_LOWER)


def names_in(sql: str) -> Iterator[str]:
    """Every word that could name a column, keywords included."""
    return (name for token in _TOKEN.finditer(sql) if not token["call"] and (name := _name(token)) is not None)


def mentioned(sql: str, columns: Iterable[str]) -> list[str]:
    """The columns that `sql` may mean."""
    words = {folded(name) for name in names_in(sql)}
    return [column for column in columns if folded(column) in words]


def only_name(sql: str) -> str | None:
    """The name, if that is all there is to `sql`."""
    token = _TOKEN.fullmatch(sql.strip())
    return None if not token or token["call"] or token[0].lower() in ("null", "true", "false") else _name(token)


def without_semicolons(sql: str) -> str:
    return _TOKEN.sub(lambda token: " " if token[0] == ";" else token[0], sql) if ";" in sql else sql


def is_balanced(sql: str) -> bool:
    """Whether brackets around `sql` would hold all of it."""
    depth = 0
    for token in _TOKEN.finditer(sql):
        depth += (token[0] == "(" or bool(token["call"])) - (token[0] == ")")
        if depth < 0:
            return False
    return not depth


class Spelling:
    """The SQL names for the columns of some tables."""

    def __init__(self, *tables: Collection[str]) -> None:
        self._columns = {name for names in tables for name in names}
        self._clashing = {low for names in tables for low, count in Counter(map(caseless, names)).items() if count > 1}
        self._by_loose: dict[str, list[str]] = {}
        for name in self._columns:
            self._by_loose.setdefault(folded(name), []).append(name)

    def of(self, name: str) -> str:
        """Not yet quoted."""
        if not name or caseless(name) in self._clashing:
            return f"{name}{_MARK}{name.encode().hex()}{_MARK}"
        return name

    def name(self, written: str) -> str:
        """What a name in the user's SQL becomes. DuckDB itself matches those that differ only in ASCII case."""
        if written in self._columns:
            return self.of(written)
        fitting = self._by_loose.get(folded(written), [])
        if len(fitting) == 1 and caseless(fitting[0]) != caseless(written):
            return self.of(fitting[0])
        return written or self.of(written)

    def respelled(self, sql: str) -> str:
        def respell(token: re.Match[str]) -> str:
            written = _name(token)
            if written is None or token["call"] or self.name(written) == written:
                return token[0]
            return quoted(self.name(written))

        return _TOKEN.sub(respell, sql)


def _name(token: re.Match[str]) -> str | None:
    return token["word"] if token["quoted"] is None else token["quoted"].replace('""', '"')
