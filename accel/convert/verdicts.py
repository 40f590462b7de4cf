"""Choosing a column's reading and type from what each reading made of its cells, and from the chain's earlier links.

A link records each Choice in its manifest's details, and the next link is held to it.
"""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar

from accel.base.names import matched
from accel.convert.patterns import EPOCHS, field_order, number_pattern
from accel.convert.readings import Reading, Traits, Unfit
from accel.convert.targets import AUTO, DATE_TYPES, TEXT_TYPES, Target, is_number
from accel.datasets.combining import common_type, is_blank
from accel.datasets.dataset import Dataset
from accel.datasets.manifest import READ_AS, Column

Key = TypeVar("Key")

_RECORDED = re.compile(r"([^: ]*)(?::(.*?))?(?: \(amounts in (.*)\))?", re.DOTALL)
# In a manifest's details, this and a name lead to the reason why a column of mostly numbers or dates stayed text.
KEPT_AS_TEXT = "text "
# And this leads, for a column without values, to the Choice that the chain had made before.
_EMPTY, _NO_VALUES = "empty ", "no values yet"
# Among at least this many numbers or dates, one misfit, or one in a hundred, is a stray and not a sign of text.
_FEWEST_FOR_STRAYS = 4
_ROWS_PER_STRAY = 100
_NOUNS = {"bool": "boolean", "time": "time", **dict.fromkeys(DATE_TYPES, "date")}
_POINT_CURRENCIES = {"currency $", "currency £", "currency ¥", "currency US$", "currency ₹"}


class Choice(NamedTuple):
    """`unit` is the currency sign or other word that was dropped from numbers. All are empty if nothing is known."""

    kind: str = ""
    pattern: str = ""
    unit: str = ""

    def __str__(self) -> str:
        return self.kind + f":{self.pattern}" * bool(self.pattern) + f" (amounts in {self.unit})" * bool(self.unit)

    @property
    def convention(self) -> str:
        """The decimal mark, or the order of a date's fields."""
        kind, pattern = self.kind, self.pattern
        if kind in DATE_TYPES:
            return field_order(pattern) if pattern and pattern not in EPOCHS else ""
        if not (kind and is_number(kind)):
            return ""
        return number_pattern(pattern).point if pattern else "" if kind.startswith("int") else "."


@lru_cache(maxsize=1024)
def choice_from(recorded: str) -> Choice:
    """The reverse of `str`."""
    found = _RECORDED.fullmatch(recorded)
    return Choice(*found.groups("")) if found else Choice()


def earlier_choices(previous: Dataset | None, names: Iterable[str]) -> dict[str, str]:
    """For each of `names` that has had values in the chain, its latest Choice, as text."""
    wanted, choices = list(names), dict[str, str]()
    for link in previous.backwards() if previous else ():
        own, details = link.manifest.by_name, link.manifest.details
        pairs = matched(wanted, own)
        if pairs.keys() - choices.keys():
            # Equal rows can have been read by different patterns.
            link.store.observer.looked(link.job_id, "details")
        noted = {name: details[_EMPTY + spelled] for name, spelled in pairs.items() if _EMPTY + spelled in details}
        choices = noted | choices_in(own.values(), details, wanted) | choices
        if len(choices) == len(wanted):
            break
    return {name: choice for name, choice in choices.items() if choice != _NO_VALUES}


def handed_on(columns: Iterable[Column], earlier: Mapping[str, str]) -> dict[str, str]:
    """Details for a link that continues a chain. They spare the next a search through it for each empty column."""
    return {_EMPTY + it.name: earlier.get(it.name, _NO_VALUES) for it in columns if is_blank(it)}


def choices_in(columns: Iterable[Column], details: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """The same for one link."""
    by_name, choices = {column.name: column for column in columns}, {}
    for name, spelled in matched(list(names), by_name).items():
        column = by_name[spelled]
        if not (is_blank(column) or column.is_all_null):
            choices[name] = str(choice_from(details.get(READ_AS + column.name, ""))._replace(kind=column.type))
    return choices


@dataclass(frozen=True, slots=True)
class Fit:
    """Readings with equal `results` gave equal values."""

    rows: int
    traits: Traits
    results: tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Survey:
    """`fits` is keyed by the reading's place in its target. `example` is a cell on which readings differ."""

    filled: int = 0
    fits: Mapping[int, Fit] = field(default_factory=dict)
    example: tuple[int, str] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    """Without a `reading` the column stays as it is, or if it `is_empty` becomes nulls of type `kind`."""

    kind: str
    reading: int | None = None
    pattern: str = ""
    unit: str = ""
    is_empty: bool = False
    # False if the cells read alike under several conventions, and so tell the next link nothing.
    is_proven: bool = True
    # Types with patterns that fit equally well and give different values.
    rivals: tuple[str, ...] = ()
    # Why the column cannot be typed. Under auto it stays text, and this is only a remark.
    obstacle: Unfit | None = None

    @property
    def spec(self) -> str:
        return str(Choice(self.kind, self.pattern))

    def packed(self) -> list[Any]:
        """All that converting cells needs of it."""
        return [self.kind, self.reading, self.pattern, self.is_empty]

    @classmethod
    def unpacked(cls, packed: Sequence[Any]) -> Self:
        kind, reading, pattern, is_empty = packed
        return cls(kind=kind, reading=reading, pattern=pattern, is_empty=is_empty)

    def after(self, earlier: Choice) -> Choice:
        """What the next link is told. Cells that fit either convention hand the earlier pattern on."""
        return Choice(self.kind, self.pattern if self.is_proven else earlier.pattern, self.unit)


def merged(surveys: Sequence[Survey]) -> Survey:
    """It has no example."""
    fits = {}
    for index in sorted({index for survey in surveys for index in survey.fits}):
        found = [survey.fits.get(index) for survey in surveys]
        traits = Traits()
        for fit in filter(None, found):
            traits |= fit.traits
        results = tuple(fit.results[0] if fit else None for fit in found)
        fits[index] = Fit(sum(fit.rows for fit in found if fit), traits, results)
    return Survey(sum(survey.filled for survey in surveys), fits)


def decide_together(
    surveys: Mapping[Key, Survey],
    targets: Mapping[Key, Target],
    earlier: Mapping[Key, Choice],
    defaulted: Container[Key],
) -> dict[Key, Verdict]:
    """For the columns of one file, whose decimal marks speak for each other."""

    def verdict(key: Key, file_marks: Iterable[str]) -> Verdict:
        before = earlier.get(key) or Choice()
        return decide(surveys[key], targets[key], before, has_default=key in defaulted, file_marks=file_marks)

    # As if the file had decimal commas, so that no column takes 1.500 for a fraction before that is known.
    verdicts = {key: verdict(key, {","}) for key in targets}
    if doubtful := [key for key in targets if verdicts[key].rivals]:
        proven = {Choice(it.kind, it.pattern) for it in verdicts.values() if it.is_proven and not it.rivals}
        marks = {choice.convention for choice in proven} & {".", ","}
        verdicts |= {key: verdict(key, marks) for key in doubtful}
    return verdicts


def decide(
    survey: Survey, target: Target, earlier: Choice, *, has_default: bool = False, file_marks: Iterable[str] = ()
) -> Verdict:
    """`earlier` is that of the link before. `file_marks` are other columns' proven decimal marks."""
    before, is_auto = earlier.kind, target.kind == AUTO
    if is_auto and before in (*TEXT_TYPES, "json"):
        return Verdict(kind="unicode")
    if is_auto and not survey.filled:
        return Verdict(kind=before or "unicode", unit=earlier.unit, is_empty=True, is_proven=False)
    allowed = _allowed(target, before)
    fits = {index: fit for index, fit in sorted(survey.fits.items()) if fit.rows and index in allowed}
    fits = fits or {allowed[0]: Fit(0, Traits(), ())}
    most = max(fit.rows for fit in fits.values())
    best = [index for index, fit in fits.items() if fit.rows == most]
    if is_auto and not before and not _is_typed(target.readings[best[0]], most, survey.filled, has_default):
        noun, misfits = target.readings[best[0]].noun, survey.filled - most
        remark = f"{misfits:,} of its {survey.filled:,} values {'is not a' if misfits == 1 else 'are no'} {noun}"
        return Verdict(kind="unicode", obstacle=Unfit(remark) if most > misfits else None)
    is_proven = len({target.readings[index].convention for index in (best if most else allowed)}) == 1
    if not is_proven:
        is_proven = len({fits[index].results for index in best}) > 1
        best = _narrowed(best, fits, target, earlier, set(file_marks))
    reading, traits = target.readings[best[0]], fits[best[0]].traits
    kind = reading.column_type(traits, target.kind, before) if most or not is_auto else before or "unicode"
    units = reading.units(traits, earlier.unit)
    if len(units) > 1:
        kind = _mixed(units, earlier)
    if isinstance(kind, Unfit):
        return Verdict(kind="unicode", obstacle=kind)
    if before and target.kind in (AUTO, "number"):
        kind = common_type(before, kind) or kind
    differing = sorted({fits[index].results: index for index in reversed(best)}.values())
    rivals = [_spec(target.readings[index], fits[index].traits, target.kind) for index in differing if differing[1:]]
    return Verdict(
        kind=kind,
        reading=best[0],
        pattern=reading.pattern(traits) if most or len(target.readings) == 1 else "",
        unit="".join(units),
        is_proven=is_proven,
        rivals=tuple(rivals),
    )


@lru_cache(maxsize=256)
def _allowed(target: Target, before: str) -> Sequence[int]:
    """The readings that can continue a column of type `before`."""
    if target.kind != AUTO or before in ("", "pickle"):
        return range(len(target.readings))
    noun = "number" if is_number(before) else _NOUNS[before]
    return [index for index, reading in enumerate(target.readings) if reading.noun == noun]


def _mixed(units: Sequence[str], earlier: Choice) -> Unfit:
    problem = f"it mixes amounts in {' and '.join(units)}"
    if earlier.unit:
        problem = f"it has amounts in {' and '.join(units[1:])}, and earlier ones are in {units[0]}"
    return Unfit(problem, "Correct the data or, to drop the signs, give a pattern with ¤, such as #,##0.00 ¤.")


def _is_typed(reading: Reading, fitting: int, filled: int, has_default: bool) -> bool:
    misfits = filled - fitting
    if not misfits or (has_default and fitting):
        return True
    has_strays = reading.noun in ("number", "date") and fitting >= _FEWEST_FOR_STRAYS
    return has_strays and misfits <= max(1, fitting // _ROWS_PER_STRAY)


def _narrowed(
    best: list[int], fits: Mapping[int, Fit], target: Target, earlier: Choice, file_marks: set[str]
) -> list[int]:
    """Of readings that fit equally many cells, those that something else speaks for."""
    convention = earlier.convention
    if agreeing := [index for index in best if convention and target.readings[index].convention == convention]:
        return agreeing
    if target.readings[best[0]].convention == ".":
        marks = fits[best[0]].traits.marks
        # $2,500 is never two and a half. 1.234 is a fraction if the file has others,
        # or if a fraction was asked for and the file has no decimal commas.
        is_fraction = file_marks == {"."} or (target.kind != AUTO and file_marks != {","})
        if marks & _POINT_CURRENCIES if "group ," in marks else is_fraction:
            return best[:1]
    return best


def _spec(reading: Reading, traits: Traits, wanted: str) -> str:
    kind = reading.column_type(traits, wanted, "")
    return f"{wanted if isinstance(kind, Unfit) else kind}:{reading.pattern(traits) or '0.###'}"
