"""A load's form between requests: what was typed, the upload, and how its last try went."""

import secrets
import shutil
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from accel.board.uploads import Upload
from accel.loads import Load, Report

_KEPT = 20


class HeldFile:
    """An upload that stays for as long as a draft or a running task has it, and at most until the board stops."""

    def __init__(self, upload: Upload) -> None:
        self.path = upload.paths[0]
        weakref.finalize(self, shutil.rmtree, upload.folder, ignore_errors=True)


@dataclass(kw_only=True)
class Draft:
    """`errors` are the first rows of the dataset `all_errors`. `run_page` is set once it is being run."""

    slug: str
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    table: str = ""
    typed: Mapping[str, str] = field(default_factory=dict)
    file: HeldFile | None = None
    problem: str = ""
    preview: Report | None = None
    failed: Load | None = None
    errors: Sequence[Sequence[Any]] = ()
    all_errors: str | None = None
    run_page: str | None = None

    def asks_the_same_as(self, other: "Draft | None") -> bool:
        return other is not None and (self.table, self.typed, self.file) == (other.table, other.typed, other.file)


_drafts: dict[tuple[str, str], Draft] = {}
# Held while a form is taken in, so that a double click finds the first click's work.
lock = threading.Lock()


def find(slug: str, id: str) -> Draft | None:
    return _drafts.get((slug, id))


def keep(draft: Draft) -> None:
    """In the place of the one with its id. Call it with the lock."""
    _drafts.pop((draft.slug, draft.id), None)
    _drafts[draft.slug, draft.id] = draft
    for old in list(_drafts)[:-_KEPT]:
        del _drafts[old]
