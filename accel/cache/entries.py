"""Finding the urd entries that a clean build would not give any more.

A script that skips finished timestamps never asks for their jobs again, so nothing else would notice.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from accel.base.errors import AccelError
from accel.cache.freshness import Freshness
from accel.identity.code import Code
from accel.store.store import Store
from accel.urd import lists
from accel.urd.caches import Caches
from accel.urd.database import Database
from accel.urd.lists import Entry

_FILE_IS_GONE = re.compile(r"(subjob \S+: )*(file|directory) .* is gone", re.DOTALL)


@dataclass(frozen=True)
class Verdict:
    """`gone` names input files that were moved away. That is common once a file is imported, and is not stale."""

    entry: Entry
    changed: list[str]
    gone: list[str]


class FrozenFreshness(Freshness):
    """Looks at each method's files once, and not once for each job."""

    def __init__(self, store: Store, caches: Caches) -> None:
        super().__init__(store, caches)
        self._codes: dict[str, Code | str] = {}

    def code_of(self, method: str) -> Code:
        if method not in self._codes:
            try:
                self._codes[method] = super().code_of(method)
            except AccelError as error:
                self._codes[method] = str(error)
        if isinstance(code := self._codes[method], str):
            raise AccelError(code)
        return code


def judge(store: Store, entries: Iterable[Entry], *, fresh: Iterable[str] = ()) -> Iterator[Verdict]:
    """A verdict for each entry. The `fresh` jobs are known to be current."""
    freshness = FrozenFreshness(store, Caches(Database.open(store.project.urd)))
    reasons: dict[str, list[str]] = {job: [] for job in fresh}
    for entry in entries:
        verdict = Verdict(entry, [], [])
        for name, job in entry.joblist:
            if job not in reasons:
                try:
                    reasons[job] = list(dict.fromkeys(freshness.stale_reasons(store.record(job))))
                except AccelError as error:
                    reasons[job] = [str(error)]
            for reason in reasons[job]:
                kind = verdict.gone if _FILE_IS_GONE.fullmatch(reason) else verdict.changed
                kind.append(f"{job} ({name}): {reason}")
        yield verdict
    freshness.caches.flush()


def judge_lists(store: Store, paths: Iterable[str], *, fresh: Iterable[str] = ()) -> list[Verdict]:
    with Database.open(store.project.urd).reading() as transaction:
        entries = [entry for path in paths for entry in lists.entries(transaction, path)]
    return list(judge(store, entries, fresh=fresh))


def stale_summary(store: Store, paths: Iterable[str], fresh: Iterable[str]) -> list[str]:
    """One line about the stale entries of these lists, or none."""
    verdicts = judge_lists(store, sorted(paths), fresh=fresh)
    stale = [verdict.entry.path for verdict in verdicts if verdict.changed]
    if not stale:
        return []
    subject = "1 urd entry is" if len(stale) == 1 else f"{len(stale):,} urd entries are"
    command = shlex.join(["ax", "urd", "--stale", *dict.fromkeys(stale)])
    moved = sum(bool(verdict.gone and not verdict.changed) for verdict in verdicts)
    aside = f" (not counting {moved:,} whose input files are only gone)" if moved else ""
    return [f"{subject} stale, because code or files have changed{aside}. See: {command}"]
