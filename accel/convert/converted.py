"""A converted file or link, and remembering one so that re-chaining converts nothing again."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from accel.convert.chaining import KEPT_AS_TEXT, choices_in
from accel.convert.choices import Choice, choice_from
from accel.datasets.manifest import Column, Manifest, pack_columns, unpack_columns


@dataclass(frozen=True, kw_only=True)
class Converted:
    """`changed` names the converted columns. `stands_alone` says that no earlier link had any say in the result."""

    columns: Sequence[Column]
    rows: int
    lines: Sequence[Sequence[int]]
    details: Mapping[str, str]
    bad: Sequence[Column]
    bad_rows: int
    changed: Sequence[str]
    stands_alone: bool

    def packed(self) -> dict[str, Any]:
        return {**vars(self), "columns": pack_columns(self.columns), "bad": pack_columns(self.bad)}

    @classmethod
    def unpacked(cls, packed: Mapping[str, Any]) -> "Converted":
        return cls(**{**packed, "columns": unpack_columns(packed["columns"]), "bad": unpack_columns(packed["bad"])})


def _holds_after(manifest: Manifest, earlier: Mapping[str, str]) -> bool:
    """Whether a result that stands alone is also the result in a chain that has made these choices."""
    own = choices_in(manifest, earlier)

    return all(
        name in own
        and KEPT_AS_TEXT + name not in manifest.details
        and _hands_on(choice_from(own[name]), choice_from(before))
        for name, before in earlier.items()
    )


def _hands_on(own: Choice, before: Choice) -> bool:
    return (
        (own.kind, own.convention) == (before.kind, before.convention)
        and bool(own.pattern or not before.pattern)
        and before.unit in ("", own.unit)
    )


class _NotRemembered(Exception):
    pass


def remembered(
    memoise: Callable[[str, Any, Callable[[], Any]], Mapping[str, Any]],
    content: Any,
    earlier: Mapping[str, str],
    convert: Callable[[], Mapping[str, Any]],
) -> Mapping[str, Any]:
    """What `convert` gives, through `job.memoise`. A result that owes nothing to its chain serves in others too.

    The result has `columns`, `rows`, `details` and `stands_alone` as `Converted.packed` does, and may have more.
    """

    def give_up() -> NoReturn:
        raise _NotRemembered

    if not earlier:
        return memoise("convert", content, convert)
    with suppress(_NotRemembered):
        alone = memoise("convert", content, give_up)
        manifest = Manifest(columns=unpack_columns(alone["columns"]), rows=alone["rows"], details=alone["details"])
        if _holds_after(manifest, earlier):
            return alone
    packed = memoise("convert in a chain", [content, earlier], convert)
    if packed["stands_alone"]:
        memoise("convert", content, lambda: packed)
    return packed
