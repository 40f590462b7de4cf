"""Number patterns in the style of Java's DecimalFormat, with the marks written as the data has them."""

import re
from dataclasses import dataclass
from functools import lru_cache

from accel.base.errors import UserError

_AFFIX = r"(?:'[^']*'|[^#0-9';])*"
_FORM = re.compile(
    rf"(?P<prefix>{_AFFIX}?)(?P<body>[.,]?[#0]+(?:[.,'\u2019 \xa0\u202f][#0]+)*)(?P<exponent>E\+?0+)?"
    rf"(?P<suffix>{_AFFIX})"
)
_LONGEST = 100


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
    found = [_FORM.fullmatch(form) for form in text.split(";")] if len(text) <= _LONGEST else []
    forms = [form for form in found if form]
    if not 1 <= len(forms) == len(found) <= 2:
        raise _refusal(source, "is not a number pattern")
    body = forms[0]["body"]
    point = _point(body)
    whole, _, fraction = body.partition(point)
    groups = set(re.sub("[#0]", "", whole))
    if len(groups) > 1 or not re.fullmatch("0*#*", fraction):
        raise _refusal(source, "has its marks or its zeros out of order")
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


def _refusal(source: str, problem: str) -> UserError:
    return UserError(f"{source!r} {problem}. Write one like #.##, #,##0.00 or #.##0,00.")
