"""Patterns as users write them, for reading and for output.

A date pattern is Joda/Java or strptime style, and either becomes one list of tokens. A number pattern is in the
style of Java's DecimalFormat, with the marks written as the data has them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from accel.base.errors import UserError

MONTHS = tuple(
    re.findall(r"\w+", "January February March April May June July August September October November December")
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
LETTERS_HINT = "months are MM or %m, minutes mm or %M, and days dd or %d"
_LONGEST_DATE = 200
_IN_AN_HOUR = {"minute", "second", "fraction"}

_LETTERS = {
    **dict.fromkeys("yYu", "year"),
    **dict.fromkeys("ML", "month"),
    "d": "day",
    "D": "day_of_year",
    "E": "weekday",
    "H": "hour",
    "h": "hour12",
    "m": "minute",
    "s": "second",
    "S": "fraction",
    "a": "half",
    **dict.fromkeys("ZXx", "offset"),
    **dict.fromkeys("zV", "zone"),
}
# Each strptime directive as a Java pattern.
_DIRECTIVES = {"Y": "yyyy", "y": "yy", "m": "MM", "b": "MMM", "h": "MMM", "B": "MMMM", "d": "dd", "e": "d", "j": "DDD"}
_DIRECTIVES |= {"a": "EEE", "A": "EEEE", "H": "HH", "k": "H", "I": "hh", "l": "h", "M": "mm", "S": "ss", "f": "SSSSSS"}
_DIRECTIVES |= {"p": "a", "P": "a", "z": "Z", ":z": "ZZ", "Z": "z", "%": "%", "n": "\n", "t": "\t"}
_DIRECTIVES |= {"F": "yyyy-MM-dd", "T": "HH:mm:ss", "R": "HH:mm", "D": "MM/dd/yy", "r": "hh:mm:ss a"}
_DIRECTIVES |= {"-m": "M", "-d": "d", "-H": "H", "-I": "h", "-M": "m", "-S": "s", "-j": "D"}
# Decimal places from each epoch directive's unit to microseconds.
EPOCHS = {"%s": 6, "%s.%f": 6, "%J": 3}
_AFFIX = r"(?:'[^']*'|[^#0-9';])*"
_FORM = re.compile(
    rf"(?P<prefix>{_AFFIX}?)(?P<body>[.,]?[#0]+(?:[.,'\u2019 \xa0\u202f][#0]+)*)(?P<exponent>E\+?0+)?"
    rf"(?P<suffix>{_AFFIX})"
)
_LONGEST_NUMBER = 100


class Token(NamedTuple):
    """`field` is 'text' for literal text, and '[' or ']' around an optional part. `text` is as it was written."""

    field: str
    text: str

    @property
    def width(self) -> int:
        return len(self.text)


@lru_cache(maxsize=256)
def date_tokens(source: str) -> tuple[Token, ...]:
    if len(source) > _LONGEST_DATE:
        raise date_refusal(source[:40], f"is longer than {_LONGEST_DATE} characters")
    text = re.sub("^(joda|java):", "", source)
    is_strptime = text == source and "%" in re.sub("'[^']*'", "", text)
    tokens = tuple(_strptime(text, source) if is_strptime else _java(text, source))
    depth = 0
    for token in tokens:
        depth += {"[": 1, "]": -1}.get(token.field, 0)
        if depth < 0:
            break
    if depth:
        raise date_refusal(source, "has brackets that do not pair up")
    if not fields_of(tokens):
        raise date_refusal(source, "has no date or time fields")
    return tokens


def fields_of(tokens: tuple[Token, ...]) -> list[str]:
    return [token.field for token in tokens if token.field not in ("text", "[", "]")]


def check_letters(source: str) -> None:
    """Refuse what is spelled as in a spreadsheet, such as yyyy-mm-dd or HH:MM, and means something else here."""
    tokens = date_tokens(source)
    fields = set(fields_of(tokens))
    has_month, has_hour = fields & {"month", "month_name"}, fields & {"hour", "hour12"}
    marked = "".join(token.text if token.field == "text" else f"<{token.field}>" for token in tokens)
    problems = {
        f"has both a month and a day of the year: {LETTERS_HINT}": has_month and "day_of_year" in fields,
        f"has minutes without an hour: {LETTERS_HINT}": "minute" in fields and not has_hour and fields - _IN_AN_HOUR,
        f"has minutes within its date: {LETTERS_HINT}": re.search("(year|day)>[-/.]<minute>", marked),
        f"has a month within its time: {LETTERS_HINT}": re.search("<hour(12)?>:<month>", marked),
        "has a 12-hour clock without AM/PM: use HH, or add a": "hour12" in fields and "half" not in fields,
    }
    for problem, found in problems.items():
        if found:
            raise date_refusal(source, problem)


def field_order(source: str) -> str:
    """Such as 'dmy'. A named month or a leading full year has its own letter: it says nothing about 03/04/05."""
    names = {"year": "Y", "short_year": "y", "month": "m", "month_name": "b", "day": "d"}
    order = "".join(names.get(field, "") for field in fields_of(date_tokens(source)))
    return order[:1] + order[1:].lower()


def date_refusal(source: str, problem: str) -> UserError:
    return UserError(f"The pattern {source!r} {problem}. Write one like yyyy-MM-dd HH:mm:ss or %Y-%m-%d %H:%M:%S.")


def _java(text: str, source: str) -> Iterator[Token]:
    for found in re.finditer(r"'((?:[^']|'')*)'|([A-Za-z])\2*|.", text, re.DOTALL):
        written, quoted, letter = found[0], found[1], found[2]
        if quoted is not None:
            yield Token("text", quoted.replace("''", "'") or "'")
        elif written == "'":
            raise date_refusal(source, "has a quote that is not closed")
        elif written in ("[", "]"):
            yield Token(written, written)
        elif not letter or written == "T":
            yield Token("text", written)
        elif letter not in _LETTERS:
            raise date_refusal(source, f"has the unknown field {written!r}: put literal text in single quotes")
        else:
            yield Token(_field(written), written)


def _field(written: str) -> str:
    field = _LETTERS[written[0]]
    if field == "year" and len(written) == 2:
        return "short_year"
    if field == "month" and len(written) > 2:
        return "month_name"
    return "zone" if written == "ZZZ" else field


def _strptime(text: str, source: str) -> Iterator[Token]:
    for written in re.findall(r"%[-:]?.?|.", text, re.DOTALL):
        if not written.startswith("%"):
            yield Token("text", written)
        elif written[1:] in _DIRECTIVES:
            yield from _java(_DIRECTIVES[written[1:]], source)
        else:
            raise date_refusal(source, f"has the unknown directive {written!r}")


@dataclass(frozen=True, kw_only=True)
class NumberPattern:
    source: str
    point: str
    group: str
    # From the point leftward. The last size repeats.
    group_sizes: tuple[int, int]
    least_whole: int
    least_fraction: int
    most_fraction: int
    exponent: bool
    percent: bool
    # The text before and after the digits.
    positive: tuple[str, str]
    negative: tuple[str, str]


@lru_cache(maxsize=256)
def number_pattern(source: str) -> NumberPattern:
    # Brackets around a whole pattern only quote it: a negative form comes after a semicolon.
    text = source[1:-1] if source.startswith("(") and source.endswith(")") and ";" not in source else source
    found = [_FORM.fullmatch(form) for form in text.split(";")] if len(text) <= _LONGEST_NUMBER else []
    forms = [form for form in found if form]
    if not 1 <= len(forms) == len(found) <= 2:
        raise _number_refusal(source, "is not a number pattern")
    body = forms[0]["body"]
    point = _point(body)
    whole, _, fraction = body.partition(point)
    groups = set(re.sub("[#0]", "", whole))
    if len(groups) > 1 or not re.fullmatch("0*#*", fraction):
        raise _number_refusal(source, "has its marks or its zeros out of order")
    sizes = [len(digits) for digits in re.split("[^#0]", whole)[:0:-1]] or [3]
    affixes = [(_unquoted(form["prefix"]), _unquoted(form["suffix"])) for form in forms]
    prefix, suffix = affixes[0]
    return NumberPattern(
        source=source,
        point=point,
        group="".join(groups),
        group_sizes=(sizes[0], sizes[:2][-1]),
        least_whole=whole.count("0"),
        least_fraction=fraction.count("0"),
        most_fraction=len(fraction),
        exponent=bool(forms[0]["exponent"]),
        percent="%" in re.sub("'[^']*'", "", forms[0]["prefix"] + forms[0]["suffix"]),
        positive=affixes[0],
        negative=affixes[-1] if affixes[-1] != affixes[0] else ("-" + prefix, suffix),
    )


def _point(body: str) -> str:
    """The last mark, unless that one plainly groups thousands."""
    marks = re.sub("[#0]", "", body)
    if not marks or marks[-1] not in ".,":
        return "."
    last = marks[-1]
    after = body.rpartition(last)[2]
    groups = marks.count(last) > 1 or "#0" in after or (marks == "," and len(after) == 3 and body[0] == "#")
    return {".": ",", ",": "."}[last] if groups else last


def _unquoted(affix: str) -> str:
    return re.sub("'([^']*)'", lambda quoted: quoted[1] or "'", affix)


def _number_refusal(source: str, problem: str) -> UserError:
    return UserError(f"{source!r} {problem}. Write one like #.##, #,##0.00 or #.##0,00.")
