"""Named lists of timestamped entries, each holding jobs and the entries that they were built on.

An entry's key is its list's and then its timestamp's, so every lookup is one seek.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from accel.base.errors import UrdConflictError, UrdError
from accel.urd.database import Transaction, name_key
from accel.urd.index import AUTOMATIC, require_jobs
from accel.urd.timestamps import AFTER_EXTENSIONS, JUST_AFTER, Timestamp, bound_key

_LOOKUP = re.compile(r"([<>]=?)(.*)", re.DOTALL)


class Basis(NamedTuple):
    """What it takes to tell later whether an entry is stale. Entries of format 1 have none of it.

    `calls` are digests of the calls in `script` that built it. `follows` has, for each list that it continued or looped
    over, the timestamp that it went on from and then those that lay between. `accepted` marks findings to pass over.
    """

    script: str = ""
    calls: Sequence[Sequence[str]] = []
    follows: Mapping[str, Sequence[str]] = {}
    accepted: Sequence[str] = []


# For checking a backup.
BASIS_SHAPE = {"script": str, "calls": [[str]], "follows": {str: [str]}, "accepted": [str]}


class Entry(NamedTuple):
    """`joblist` holds [name, job] pairs. `deps` maps a list's name to the `summary` of one of its entries."""

    path: str
    timestamp: Timestamp
    joblist: list[list[str]]
    caption: str
    deps: dict[str, dict[str, Any]]
    script: str
    basis: Basis = Basis()

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Entry":
        return cls(**{**fields, "timestamp": Timestamp(fields["timestamp"]), "basis": Basis(**fields.get("basis", {}))})

    @property
    def fields(self) -> dict[str, Any]:
        basis = {"basis": self.basis._asdict()} if any(self.basis) else {}
        return {"path": self.path, **self.summary, "deps": self.deps, "script": self.script, **basis}

    @property
    def summary(self) -> dict[str, Any]:
        return {"timestamp": str(self.timestamp), "joblist": self.joblist, "caption": self.caption}

    @property
    def jobs(self) -> list[str]:
        return [job for _, job in self.joblist]

    @property
    def label(self) -> str:
        return f"{self.path}/{self.timestamp}"


class Filed(NamedTuple):
    new: bool
    changed: bool
    is_ghost: bool


def check_name(path: Any) -> str:
    if not (isinstance(path, str) and path.isprintable() and re.fullmatch(r"[^:~^/]+(/[^:~^/]+)*", path)):
        raise UrdError(f"{path!r} cannot name an urd list. Use text without ':', '~' or '^', and no '/' at either end.")
    return str(path)


def storable(timestamp: Any) -> Timestamp:
    if (checked := Timestamp(timestamp)) == "0":
        raise UrdError("An entry cannot have the timestamp 0, which stands for the time before all entries.")
    return checked


def names(transaction: Transaction) -> list[str]:
    """The lists that have entries."""
    return sorted(path for _, path in transaction.scan("lists") if path != AUTOMATIC)


def entries(transaction: Transaction, path: str, *, start: bytes = b"", reverse: bool = False) -> Iterator[Entry]:
    for _, fields in transaction.scan("entries", name_key(path), start=start, reverse=reverse):
        yield Entry.from_fields(fields)


def since(transaction: Transaction, path: str, timestamp: Any) -> Iterator[Entry]:
    return entries(transaction, path, start=_bound(transaction, path, timestamp) + JUST_AFTER)


def onwards(transaction: Transaction, path: str, timestamp: Any) -> list[Entry]:
    return list(entries(transaction, path, start=_bound(transaction, path, timestamp)))


def between(transaction: Transaction, path: str, after: str, before: Timestamp) -> list[Timestamp]:
    later = (entry.timestamp for entry in entries(transaction, path, start=Timestamp(after).key + JUST_AFTER))
    return list(takewhile(lambda timestamp: timestamp < before, later))


def find(transaction: Transaction, path: str, timestamp: Any) -> Entry | None:
    """`timestamp` is exact, 'first', 'latest', or has one of <, <=, > and >= before it for the nearest entry."""
    text = timestamp if isinstance(timestamp, str) else ""
    if text in ("first", "latest"):
        return next(entries(transaction, path, reverse=text == "latest"), None)
    if found := _LOOKUP.fullmatch(text):
        suffix = {"<=": AFTER_EXTENSIONS, ">": JUST_AFTER}.get(found[1], b"")
        start = _bound(transaction, path, found[2].strip()) + suffix
        return next(entries(transaction, path, start=start, reverse=found[1][0] == "<"), None)
    fields = transaction.get("entries", _key(path, timestamp))
    return Entry.from_fields(fields) if fields else None


def neighbour(transaction: Transaction, entry: Entry, *, later: bool) -> Entry | None:
    start = entry.timestamp.key + (JUST_AFTER if later else b"")
    return next(entries(transaction, entry.path, start=start, reverse=not later), None)


def ghosts(transaction: Transaction, path: str = "") -> Iterator[tuple[Entry, str]]:
    """The entries that no lookup sees any more, of one list or of all, each with the reason."""
    for _, (fields, reason) in transaction.scan("ghosts", name_key(path) if path else b""):
        yield Entry.from_fields(fields), reason


def add(transaction: Transaction, entry: Entry, *, update: bool) -> Filed:
    require_jobs(transaction, entry.jobs, f"The urd entry {entry.label}")
    old = find(transaction, entry.path, entry.timestamp)
    changes = differences(old, entry) if old else []
    if old and not changes:
        amend(transaction, old, **entry.basis._replace(accepted=old.basis.accepted)._asdict())
        return Filed(new=False, changed=False, is_ghost=False)
    if old and not update:
        raise UrdConflictError(
            f"The urd entry {entry.label} exists, and differs: {'; '.join(changes)}. "
            "Skip finished timestamps, truncate the list first, or pass update=True to urd.begin."
        )
    if lost := lost_dependency(transaction, entry):
        put_ghost(transaction, entry, f"{lost} changed while it was being built")
        return Filed(new=not old, changed=False, is_ghost=True)
    if old:
        _hide(transaction, [old], "replaced")
        if lost := lost_dependency(transaction, entry):
            raise UrdConflictError(
                f"The urd entry {entry.label} cannot be updated: it would depend on {lost}, which the update hides. "
                f"Ask for the entry before it, with urd.get({entry.path!r}, '<{entry.timestamp}')."
            )
    put(transaction, entry)
    return Filed(new=not old, changed=bool(old), is_ghost=False)


def amend(transaction: Transaction, entry: Entry, **basis: Any) -> None:
    """Change an entry's basis, unless the entry has been replaced since it was read."""
    now = find(transaction, entry.path, entry.timestamp)
    if now and now.summary == entry.summary and (amended := now._replace(basis=now.basis._replace(**basis))) != now:
        transaction.put("entries", _key(entry.path, entry.timestamp), amended.fields)


def truncate(transaction: Transaction, path: str, timestamp: Any) -> tuple[int, int]:
    """Hide the entries at or after `timestamp`. Returns their number, and that of the others built on them."""
    doomed = onwards(transaction, path, timestamp)
    return len(doomed), _hide(transaction, doomed, "truncated")


def file_automatically(transaction: Transaction, script: str, started: Timestamp, joblist: list[list[str]]) -> None:
    """Earlier runs are not kept, or `ax gc` could never remove a job."""
    old = find(transaction, AUTOMATIC, "latest")
    if old and (old.joblist, old.script) == (joblist, script):
        return
    if old:
        _remove(transaction, old)
    if joblist:
        entry = Entry(path=AUTOMATIC, timestamp=started, joblist=joblist, caption="", deps={}, script=script)
        add(transaction, entry, update=False)


def differences(old: Entry, new: Entry) -> list[str]:
    found = []
    for index, (before, after) in enumerate(zip(old.joblist, new.joblist, strict=False)):
        if before != after:
            found.append(f"job {index} was {before[1]} ({before[0]}) and is now {after[1]} ({after[0]})")
            break
    if len(old.joblist) != len(new.joblist):
        found.append(f"the number of jobs was {len(old.joblist)} and is now {len(new.joblist)}")
    if old.caption != new.caption:
        found.append(f"the caption was {old.caption!r} and is now {new.caption!r}")
    for path in sorted(old.deps.keys() | new.deps.keys()):
        if old.deps.get(path) != new.deps.get(path):
            was, now = (entry.deps[path]["timestamp"] if path in entry.deps else "none" for entry in (old, new))
            change = f"at {was} has changed" if was == now else f"was {was} and is now {now}"
            found.append(f"its dependency on {path} {change}")
    return found


def lost_dependency(transaction: Transaction, entry: Entry) -> str | None:
    """One of the entries that this one was built on and that is no longer what it was."""
    for path, summary in entry.deps.items():
        now = find(transaction, path, summary["timestamp"])
        if not now or now.summary != summary:
            return f"{path}/{summary['timestamp']}"
    return None


def put(transaction: Transaction, entry: Entry) -> None:
    """Store an entry at a free timestamp, with no checks."""
    transaction.put("lists", name_key(entry.path), entry.path)
    transaction.put("entries", _key(entry.path, entry.timestamp), entry.fields)
    transaction.delete("ghosts", _ghost_key(entry))
    for key in _dependant_keys(entry):
        transaction.put("dependants", key, [entry.path, str(entry.timestamp)])


def put_ghost(transaction: Transaction, entry: Entry, reason: str) -> bool:
    """False if it was there already."""
    is_new = transaction.get("ghosts", _ghost_key(entry)) is None
    if is_new:
        transaction.put("ghosts", _ghost_key(entry), [entry.fields, reason])
    return is_new


def _remove(transaction: Transaction, entry: Entry) -> None:
    transaction.delete("entries", _key(entry.path, entry.timestamp))
    for key in _dependant_keys(entry):
        transaction.delete("dependants", key)
    if not find(transaction, entry.path, "first"):
        transaction.delete("lists", name_key(entry.path))


def with_dependants(transaction: Transaction, first: Iterable[Entry]) -> list[tuple[Entry, Entry | None]]:
    """These entries and all that were built on them, each with the one that leads to it."""
    found: list[tuple[Entry, Entry | None]] = [(entry, None) for entry in first]
    labels = {entry.label for entry, _ in found}
    for entry, _ in found:
        for _, (path, timestamp) in transaction.scan("dependants", name_key(entry.label)):
            if (dependant := find(transaction, path, timestamp)) and dependant.label not in labels:
                labels.add(dependant.label)
                found.append((dependant, entry))
    return found


def _hide(transaction: Transaction, doomed: Sequence[Entry], reason: str) -> int:
    """Make ghosts of these entries and of all that were built on them. Returns the number of the latter."""
    hidden = with_dependants(transaction, doomed)
    for entry, ground in hidden:
        _remove(transaction, entry)
        put_ghost(transaction, entry, f"built on {ground.label}" if ground else reason)
    return len(hidden) - len(doomed)


def _bound(transaction: Transaction, path: str, timestamp: Any) -> bytes:
    first = find(transaction, path, "first")
    return bound_key(timestamp, among_dates=bool(first and first.timestamp.is_dated))


def _key(path: str, timestamp: Any) -> bytes:
    return name_key(path) + Timestamp(timestamp).key


def _ghost_key(entry: Entry) -> bytes:
    # By content, so that a script which truncates and refills a list on every run piles up no ghosts.
    deps = sorted((path, dep["timestamp"], dep["joblist"], dep["caption"]) for path, dep in entry.deps.items())
    return _key(entry.path, entry.timestamp) + JUST_AFTER + name_key(ascii([entry.joblist, entry.caption, deps]))


def _dependant_keys(entry: Entry) -> list[bytes]:
    return [name_key(f"{path}/{dep['timestamp']}") + name_key(entry.label) for path, dep in entry.deps.items()]
