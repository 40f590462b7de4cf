"""Finding the rows whose printed text matches a pattern.

Patterns are Python's regular expressions, but Arrow's kernels run RE2.
Only a core that means the same in both is translated, and it comes with the characters on which the two may
still disagree: RE2's classes and word boundaries know only ASCII, its \\s lacks five control characters, and
its $ does not match before a final line break.
"""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import reduce
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from accel.base.errors import UserError
from accel.convert.texts import (
    Values,
    alphabet,
    as_texts,
    by_distinct,
    concatenated,
    constant,
    python_strings,
)
from accel.datasets.types import arrow_type, contiguous

_NUMBER = r"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,9})?|inf)"
_ESCAPED_SIGN = r"\\[ -/:-@\[-`{-~]"
_COUNT = "(?:0|[1-9][0-9]*)"
# Python gives these letters more cases than RE2 does.
_ODD_CASES = frozenset("iI\u0390\u03b0\u1fd3\u1fe3\ufb05\ufb06")
_TOKEN = re.compile(
    rf"""
      (?P<literal> [^\\.^$*+?{{}}\[\]|()] | {_ESCAPED_SIGN} )
    | (?P<anchor> [$^] | \\[AZb] )
    | (?P<repeat> (?: [*+?] | \{{ {_COUNT} (?:,{_COUNT}?)? \}} ) \?? (?![+]) )
    | (?P<open> \( (?: \?: | (?!\?) ) )
    | (?P<close> \) )
    | (?P<either> \| )
    | (?P<set> \. | \\[dDsSwWtnr] | \[ \^?+ (?: [^\\\[\]] | {_ESCAPED_SIGN} | \\[dDsSwWtnr] )+ \] )
    """,
    re.VERBOSE,
)


class Pattern(Protocol):
    def may_match(self, characters: frozenset[str]) -> bool:
        """False only if no text made of these ASCII characters matches."""

    def matches(self, texts: pa.Array, *, utf8: bool) -> pa.Array:
        """A boolean for each text. `utf8` says that all of them are known to be valid."""

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where one text matches."""


@dataclass(frozen=True)
class Search:
    """Several patterns, of which any may match."""

    patterns: Sequence[Pattern]

    def may_match(self, kind: str) -> bool:
        """Whether a column of this type is worth reading."""
        return bool(self._patterns_for(arrow_type(kind)))

    def _patterns_for(self, data_type: pa.DataType) -> list[Pattern]:
        possible = alphabet(data_type)
        return [pattern for pattern in self.patterns if possible is None or pattern.may_match(possible)]

    def in_table(self, table: pa.Table, kinds: Mapping[str, str], rows: int) -> pa.Array:
        """Which of the rows match in any of the columns that `kinds` names."""
        hits = no_rows(rows)
        for name, kind in kinds.items():
            if (own := self.in_column(table[name], kind)).true_count:
                hits = pc.or_(hits, own)
            if hits.true_count == rows:
                break
        return hits

    def in_column(self, column: Values, kind: str = "") -> pa.Array:
        """A boolean for each row. A null is searched as it is printed: as empty text."""
        values = contiguous(column)
        if pa.types.is_dictionary(values.type):
            hits = self.in_column(values.dictionary, kind)
            null_hit = bool(values.null_count) and self.in_column(pa.nulls(1), kind)[0].as_py()
            if hits.true_count or null_hit:
                return pc.coalesce(hits.take(values.indices), constant(null_hit))
            return no_rows(len(values))
        patterns = self._patterns_for(values.type)
        if not patterns or not len(values):
            return no_rows(len(values))
        texts = as_texts(values, kind)
        utf8 = alphabet(values.type) is not None or values.type == pa.string()
        return any_of(pattern.matches(texts, utf8=utf8) for pattern in patterns)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The matching stretches of one text, in order, none empty and none overlapping."""
        merged: list[tuple[int, int]] = []
        for start, end in sorted(span for pattern in self.patterns for span in pattern.spans(text)):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            elif start < end:
                merged.append((start, end))
        return merged

    def matching_part(self, text: str) -> str:
        return "".join(text[start:end] for start, end in self.spans(text))


def no_rows(count: int) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), count, [None, pa.py_buffer(bytes(-(count // -8)))])


def any_of(masks: Iterable[pa.Array]) -> pa.Array:
    return reduce(pc.or_, masks)


@dataclass(frozen=True, kw_only=True)
class Translation:
    """What RE2 can say about a text that holds nothing doubtful."""

    exact: str
    # Matches every UTF-8 text that Python would, doubtful or not.
    loose: str
    # Characters that every match holds.
    required: frozenset[str]
    # Small letters that every match holds in some case.
    required_in_any_case: frozenset[str]
    doubtful_controls: bytes
    doubts_non_ascii: bool


def translate(pattern: re.Pattern[str]) -> Translation | None:
    """None if the pattern goes beyond the shared core."""
    ignore_case = bool(pattern.flags & re.IGNORECASE)
    source = pattern.pattern.removeprefix("(?i)")
    tokens = [(found.lastgroup or "", found[0]) for found in _TOKEN.finditer(source)]
    if "".join(text for _, text in tokens) != source or re.search("[\ud800-\udfff]", source):
        return None
    # Python alone takes the dotted and dotless Turkish letters for cases of i, and a range could include them.
    if ignore_case and not source.isascii() and re.search("[\u0130\u0131[]", source):
        return None
    escapes = set(re.findall(r"\\(.)", source))
    flags = "(?i)" if ignore_case else ""
    required = _required(tokens)
    letters = set(filter(str.isalpha, required)) if ignore_case else set()
    return Translation(
        exact=flags + "".join(r"\z" if text == r"\Z" else text for _, text in tokens),
        loose=flags + "".join(_loosened(role, text, ignore_case) for role, text in tokens),
        required=frozenset(required - letters),
        required_in_any_case=frozenset(map(str.lower, letters)),
        doubtful_controls=(b"\n" if ("anchor", "$") in tokens else b"")
        + (b"\x0b\x1c\x1d\x1e\x1f" if escapes & set("sS") else b""),
        doubts_non_ascii=ignore_case or bool(escapes & set("bdDsSwW")),
    )


def _loosened(role: str, text: str, ignore_case: bool) -> str:
    if role == "anchor":
        return "(?:)"
    is_doubtful_set = role == "set" and (ignore_case or re.search(r"\\[dDsSwW]", text))
    return f"(?:{text}|[^ -~])" if is_doubtful_set or (ignore_case and text in _ODD_CASES) else text


def _required(tokens: list[tuple[str, str]]) -> set[str]:
    """The ASCII literals outside groups that no repeat or alternative makes optional."""
    required, depth = set(), 0
    for (role, text), (following, _) in zip(tokens, [*tokens[1:], ("", "")], strict=False):
        depth += (role == "open") - (role == "close")
        if depth == 0 and role == "either":
            return set()
        if depth == 0 and role == "literal" and following != "repeat" and text.isascii():
            required.add(text[-1])
    return required


class Regex:
    """Gives the answers of `re.search`, from RE2 wherever that is sure to agree."""

    def __init__(self, source: str, *, fixed: bool = False, ignore_case: bool = False) -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", FutureWarning)
                self._compiled = re.compile(re.escape(source) if fixed else source, re.I if ignore_case else 0)
        except (re.error, FutureWarning, OverflowError, RecursionError) as error:
            raise UserError(
                f"{source!r} is not a Python regular expression: {error}. Use -F to search for it as it is."
            ) from None
        self._translation = _accepted(translate(self._compiled))

    def may_match(self, characters: frozenset[str]) -> bool:
        known = self._translation
        return not known or (
            known.required <= characters and known.required_in_any_case <= {*map(str.lower, characters)}
        )

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        return (found.span() for found in self._compiled.finditer(text))

    def matches(self, texts: pa.Array, *, utf8: bool) -> pa.Array:
        translation = self._translation
        if translation is None:
            return _ask_python(texts, self._compiled.search)
        data = concatenated(texts).to_pybytes()
        if not all(ord(character) in data for character in translation.required):
            return no_rows(len(texts))
        hits = pc.match_substring_regex(texts, translation.exact)
        doubtful = [rf"\x{control:02x}" for control in translation.doubtful_controls if control in data]
        if (translation.doubts_non_ascii or not utf8) and not data.isascii():
            doubtful.append(r"\x80-\xff")
        if not doubtful:
            return hits
        unsure = pc.match_substring_regex(texts.view(pa.binary()), f"[{''.join(doubtful)}]")
        if utf8:
            unsure = pc.and_(unsure, pc.match_substring_regex(texts, translation.loose))
        return pc.replace_with_mask(hits, unsure, _ask_python(texts.filter(unsure), self._compiled.search))


def _accepted(translation: Translation | None) -> Translation | None:
    """RE2 has limits of its own, such as 1,000 repeats."""
    try:
        if translation:
            for expression in translation.exact, translation.loose:
                pc.match_substring_regex(pa.nulls(1, pa.string()), expression)
    except pa.ArrowInvalid:
        return None
    return translation


def _ask_python(texts: pa.Array, test: Callable[[str], object]) -> pa.Array:
    return by_distinct(
        texts, lambda distinct: pa.array([bool(test(text)) for text in python_strings(distinct)], pa.bool_())
    )


class NumberRange:
    """Matches texts that are numbers: '5', '>5', '<=5', '2:9' (from 2, below 9), '2<:=9', or '' for all."""

    def __init__(self, source: str) -> None:
        low, high, self._with_low, self._with_high = _range_ends(source.strip())
        try:
            self._low, self._high = Decimal(low or "-inf"), Decimal(high or "inf")
            if self._low.is_nan() or self._high.is_nan():
                raise InvalidOperation
        except InvalidOperation:
            raise UserError(f"{source!r} is not a numeric pattern. Write one like 5, '>=5' or 2:9.") from None

    def may_match(self, characters: frozenset[str]) -> bool:
        return True

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if re.fullmatch(_NUMBER, text.strip(" ")) and self._holds(text):
            yield 0, len(text)

    def matches(self, texts: pa.Array, *, utf8: bool) -> pa.Array:
        trimmed = pc.ascii_trim(texts, " ")
        is_number = pc.match_substring_regex(trimmed, f"^{_NUMBER}$")
        numerals = trimmed.filter(is_number)
        numbers, low, high = numerals.cast(pa.float64()), float(self._low), float(self._high)
        inside = pc.and_(pc.greater(numbers, low), pc.less(numbers, high))
        # Rounding keeps the order, so only a number that rounds to an end needs all its digits.
        at_end = pc.or_(pc.equal(numbers, low), pc.equal(numbers, high))
        inside = pc.replace_with_mask(inside, at_end, _ask_python(numerals.filter(at_end), self._holds))
        return pc.replace_with_mask(is_number, is_number, inside)

    def _holds(self, numeral: str) -> bool:
        number = Decimal(numeral)
        above = number > self._low or (self._with_low and number == self._low)
        return above and (number < self._high or (self._with_high and number == self._high))


def _range_ends(source: str) -> tuple[str, str, bool, bool]:
    """The low and high ends, empty where open, and whether each is included."""
    if found := re.fullmatch(r"(.*?)(<?):(=?)(.*)", source):
        return found[1], found[4], not found[2], bool(found[3]) or not found[4]
    if found := re.fullmatch(r">(=?)(.+)", source):
        return found[2], "", bool(found[1]), True
    if found := re.fullmatch(r"<(=?)(.+)", source):
        return "", found[2], True, bool(found[1])
    return source.removeprefix("="), source.removeprefix("="), True, True
