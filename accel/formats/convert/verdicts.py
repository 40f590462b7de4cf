"""Choosing a column's reading and type from what each reading made of its cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from accel.datasets.combining import common_type
from accel.formats.convert.readings import Reading, Traits, Unfit
from accel.formats.convert.targets import AUTO, DATE_TYPES, TEXT_TYPES, Target, convention_of, is_number

# Among at least this many numbers or dates, one misfit, or one in a hundred, is a stray and not a sign of text.
_FEWEST_FOR_STRAYS = 4
_ROWS_PER_STRAY = 100
_POINT_CURRENCIES = {"currency $", "currency £", "currency ¥", "currency US$", "currency ₹"}


@dataclass(frozen=True)
class Fit:
    """Readings with equal `results` gave equal values."""

    rows: int
    traits: Traits
    results: tuple[int | None, ...]


@dataclass(frozen=True)
class Survey:
    """`fits` is keyed by the reading's place in its target. `example` is a cell on which readings differ."""

    filled: int = 0
    fits: Mapping[int, Fit] = field(default_factory=dict)
    example: tuple[int, str] | None = None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Without a `reading` the column stays as it is, or if it `is_empty` becomes nulls of type `kind`."""

    kind: str
    reading: int | None = None
    pattern: str = ""
    is_empty: bool = False
    # False if the cells read alike under several conventions, and so tell the next link nothing.
    is_proven: bool = True
    # Types with patterns that fit equally well and give different values.
    rivals: tuple[str, ...] = ()
    # Why the column cannot be typed. Under auto it stays text, and this is only a remark.
    obstacle: str = ""

    @property
    def spec(self) -> str:
        return f"{self.kind}:{self.pattern}" if self.pattern else self.kind


def merged(surveys: Sequence[Survey], starts: Sequence[int]) -> Survey:
    """`starts` are the pieces' first rows."""
    fits = {}
    for index in sorted({index for survey in surveys for index in survey.fits}):
        found = [survey.fits.get(index) for survey in surveys]
        traits = Traits()
        for fit in filter(None, found):
            traits |= fit.traits
        results = tuple(fit.results[0] if fit else None for fit in found)
        fits[index] = Fit(sum(fit.rows for fit in found if fit), traits, results)
    examples = ((at + it.example[0], it.example[1]) for at, it in zip(starts, surveys, strict=False) if it.example)
    return Survey(sum(survey.filled for survey in surveys), fits, next(examples, None))


def decide(
    survey: Survey, target: Target, earlier: str | None, *, has_default: bool = False, file_marks: Iterable[str] = ()
) -> Verdict:
    """`earlier` is the type and pattern of the link before. `file_marks` are other columns' proven decimal marks."""
    before = earlier.partition(":")[0] if earlier else None
    is_auto = target.kind == AUTO
    if is_auto and before in (*TEXT_TYPES, "json"):
        return Verdict(kind="unicode")
    if is_auto and not survey.filled:
        return Verdict(kind=before or "unicode", is_empty=True, is_proven=False)
    allowed = [index for index, reading in enumerate(target.readings) if not is_auto or _continues(reading, before)]
    fits = {index: fit for index, fit in survey.fits.items() if fit.rows and index in allowed}
    fits = dict(sorted(fits.items())) or {allowed[0]: Fit(0, Traits(), ())}
    most = max(fit.rows for fit in fits.values())
    best = [index for index, fit in fits.items() if fit.rows == most]
    if is_auto and not before and not _is_typed(target.readings[best[0]], most, survey.filled, has_default):
        noun, misfits = target.readings[best[0]].noun, survey.filled - most
        remark = f"{misfits:,} of its {survey.filled:,} values {'is not a' if misfits == 1 else 'are no'} {noun}"
        return Verdict(kind="unicode", obstacle=remark if most > misfits else "")
    is_proven = len({target.readings[index].convention for index in (best if most else allowed)}) == 1
    if not is_proven:
        is_proven = len({fits[index].results for index in best}) > 1
        best = _narrowed(best, fits, target, earlier, set(file_marks))
    reading, traits = target.readings[best[0]], fits[best[0]].traits
    kind = reading.column_type(traits, target.kind, before) if most or not is_auto else before or "unicode"
    if isinstance(kind, Unfit):
        return Verdict(kind="unicode", obstacle=kind.reason)
    if before and target.kind in (AUTO, "number"):
        kind = common_type(before, kind) or kind
    differing = {fits[index].results: index for index in reversed(best)} if most else {}
    rivals = [_spec(target.readings[index], fits[index].traits, target.kind) for index in sorted(differing.values())]
    return Verdict(
        kind=kind,
        reading=best[0],
        pattern=reading.pattern(traits) if most or len(target.readings) == 1 else "",
        is_proven=is_proven,
        rivals=tuple(rivals) if len(rivals) > 1 else (),
    )


def _continues(reading: Reading, before: str | None) -> bool:
    if before is None or before == "pickle":
        return True
    nouns = {"bool": "boolean", "time": "time", **dict.fromkeys(DATE_TYPES, "date")}
    return reading.noun == ("number" if is_number(before) else nouns[before])


def _is_typed(reading: Reading, fitting: int, filled: int, has_default: bool) -> bool:
    misfits = filled - fitting
    if not misfits or (has_default and fitting):
        return True
    has_strays = reading.noun in ("number", "date") and fitting >= _FEWEST_FOR_STRAYS
    return has_strays and misfits <= max(1, fitting // _ROWS_PER_STRAY)


def _narrowed(
    best: list[int], fits: Mapping[int, Fit], target: Target, earlier: str | None, file_marks: set[str]
) -> list[int]:
    """Of readings that fit equally many cells, those that something else speaks for."""
    convention = convention_of(earlier) if earlier else ""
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
    kind = reading.column_type(traits, wanted, None)
    return f"{wanted if isinstance(kind, Unfit) else kind}:{reading.pattern(traits) or '0.###'}"
