"""Finding the urd entries that a clean build would not give any more.

A script that skips finished timestamps never asks for their jobs again, so nothing else would notice.
"""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from accel.cache.freshness import freshness_now
from accel.cache.reasons import Reason
from accel.store.store import Store
from accel.urd import lists
from accel.urd.database import Database
from accel.urd.lists import Entry


class Finding(NamedTuple):
    """A reason of one of an entry's jobs. `name` is the job's in that entry."""

    job: str
    name: str
    reason: Reason

    def __str__(self) -> str:
        return f"{self.job} ({self.name}): {self.reason}"


class Verdict(NamedTuple):
    """`gone` is about input files that were moved away, which does not make an entry stale."""

    entry: Entry
    changed: list[Finding]
    gone: list[Finding]


def judge(store: Store, entries: Iterable[Entry], *, fresh: Iterable[str] = ()) -> list[Verdict]:
    """A verdict for each entry. The `fresh` jobs are known to be current."""
    known, verdicts = set(fresh), [Verdict(entry, [], []) for entry in entries]
    with freshness_now(store) as freshness:
        for entry, changed, gone in verdicts:
            for name, job in entry.joblist:
                for reason in () if job in known else freshness.reasons_of(job):
                    (gone if reason.is_missing_input else changed).append(Finding(job, name, reason))
    return verdicts


def judge_lists(store: Store, paths: Iterable[str], *, fresh: Iterable[str] = ()) -> list[Verdict]:
    with Database.open(store.project).reading() as transaction:
        entries = [entry for path in paths for entry in lists.entries(transaction, path)]
    return judge(store, entries, fresh=fresh)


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
