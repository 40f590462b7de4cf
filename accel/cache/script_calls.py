"""Digests of the calls that a build script makes for an urd entry.

A script skips its finished entries, so a run never shows what it would ask for there. Its text has to tell.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property

from accel.base.callers import Caller
from accel.base.errors import UrdError
from accel.base.project import Project
from accel.cache.script_walk import Passage, Term, TooLong, Walk
from accel.identity.code import read_syntax
from accel.identity.hashing import Digest, hash_record, hash_secret
from accel.urd.lists import Entry
from accel.urd.timestamps import Timestamp

_CLOCKS = (".today", ".now", ".utcnow", ".started", ".time")
_WHOLE, _GUARDED = "whole script", "slow "

# The digests of a table's rows, by the timestamp or period that they are for.
_Rows = dict[str, list[Digest]]


class Block:
    """The part of a script that builds some of a list's entries."""

    def __init__(self, passage: Passage) -> None:
        self.way, self.path, self.timestamp, self.calls = passage.way, passage.path, passage.timestamp, passage.calls
        self._fixed_timestamp = _as_timestamp(self.timestamp)

    def may_build(self, path: str, timestamp: Timestamp) -> bool:
        pieces = self.path.parts if self.path.kind == "JoinedStr" else ()
        return (
            self.path.constant in (None, path)
            and all(piece.constant in path for piece in pieces if piece.kind == "constant")
            and self._fixed_timestamp in (None, timestamp)
        )

    def lies_on(self, lines: Iterable[tuple[str, int]]) -> int:
        """How many of these lines of a stack are on the way here."""
        spans = [(file, range(call.lineno, (call.end_lineno or 0) + 1)) for file, call in self.way]
        return sum(any(file == ours and line in span for ours, span in spans) for file, line in lines)

    @property
    def goes_by_the_clock(self) -> bool:
        kinds = {term.kind for term in self.timestamp.within()} if self.timestamp else set()
        return "item" not in kinds and not kinds.isdisjoint(_CLOCKS)

    def digests(self, timestamp: Timestamp) -> list[Digest]:
        """Of the calls, and of the timestamp's rows in the script's tables. The latter is '' if they leave it out."""
        calls, looped, looked_up = self._digested
        periods = _periods(timestamp) if looped or looked_up else []
        own = [[row for period in periods for row in rows.get(period, ())] for rows in (looped, looked_up)]
        return [calls, hash_record("rows", own) if any(own) and (own[0] or not looped) else ""]

    @cached_property
    def _digested(self) -> tuple[Digest, _Rows, _Rows]:
        # Whatever chooses the list and the timestamp differs from entry to entry by design.
        known: dict[Term, Digest] = {}
        for role, term in ("list", self.path), ("timestamp", self.timestamp):
            if term and (role == "timestamp" or term.constant is None):
                sources = list(term.within(lambda source: source.kind == "item"))
                items = [source for source in sources if source.kind == "item"]
                if not items and role == "timestamp":
                    items = [source for source in sources if source.kind in ("constant", "Call")]
                known |= dict.fromkeys(items, f"{role}'s source") | {term: role}
        chosen, whole = set(known), Term("calls", self.calls)
        terms = list(whole.within(chosen.__contains__))
        loops = [table for term in terms if term in chosen and term.kind == "item" for table in term.within()]
        lookups, defaults = [], {}
        for term in terms:
            is_get = term.kind == "Call" and term.parts[0].kind == ".get" and len(term.parts) > 1
            if (is_get or term.kind == "Subscript") and not chosen.isdisjoint(term.parts[1].within()):
                lookups.append(term.parts[0].parts[0] if is_get else term.parts[0])
                if is_get and lookups[-1].kind == "Dict":
                    defaults = {"": ["no row is an answer too"]}
        looped, looked_up = _take_rows(loops, known), _take_rows(lookups, known) | defaults
        return _digest(whole, known), looped, looked_up


def _take_rows(terms: Iterable[Term], known: dict[Term, Digest]) -> _Rows:
    """From those terms that are tables by timestamp. In `known`, they then stand for any such table."""
    rows: _Rows = {}
    for table in dict.fromkeys(terms):
        if table.kind in ("Dict", "sequence") and all(keys := [_row_key(row) for row in table.parts]):
            known[table] = "table"
            for key, row in zip(keys, table.parts, strict=True):
                rows.setdefault(str(key), []).append(_digest(row, known))
    return rows


def _periods(timestamp: Timestamp) -> list[str]:
    """All time, and then for '2024-03-05' its year, its month and itself."""
    return ["", *(timestamp[:end] for end, character in enumerate(timestamp + "+") if not character.isdigit())]


def _row_key(row: Term) -> Timestamp | None:
    """Its first date, or else a number at its start."""
    cells = {"sequence": row.parts, "Dict": [pair.parts[-1] for pair in row.parts if pair.parts]}.get(row.kind, ())
    keys = list(map(_as_timestamp, cells))
    return next((key for key in keys if key and key.is_dated), keys[0] if keys else None)


def _as_timestamp(term: Term | None) -> Timestamp | None:
    if term and term.kind == "Call" and term.parts[0].kind == ".date":
        numbers = [part.constant for part in term.parts[1:]]
        if all(type(number) is int for number in numbers):
            term = Term("constant", constant="-".join(f"{number:02}" for number in numbers))
    with suppress(UrdError):
        return Timestamp(term and term.constant)
    return None


def _digest(root: Term, known: dict[Term, Digest]) -> Digest:
    pending = [root]
    while pending:
        term = pending[-1]
        if term not in known and (missing := [part for part in term.parts if part not in known]):
            pending += missing
        elif pending.pop() not in known:
            known[term] = hash_record("term", [term.kind, repr(term.constant), [known[part] for part in term.parts]])
    return known[root]


class Scripts:
    """A project's scripts as they were when first read."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._syntax_of = cache(read_syntax)
        self._sources: dict[str, tuple[str, bytes] | None] = {}
        self._blocks: dict[str, list[Block]] = {}

    def source(self, module: str) -> tuple[str, bytes] | None:
        if module not in self._sources:
            self._sources[module] = self._read(module) if module else None
        return self._sources[module]

    def _read(self, module: str) -> tuple[str, bytes] | None:
        root, names = self._project.root, module.split(".")
        if any(f"{module}.".startswith(f"{package}.") for package in self._project.packages):
            root = next((folder for folder in (root, *sys.path) if os.path.isdir(f"{folder}/{names[0]}")), root)
        stem = os.path.join(root, *names)
        for path in f"{stem}/__init__.py", f"{stem}.py":
            with suppress(OSError), open(path, "rb") as file:
                return path, file.read()
        return (f"{stem}/__init__.py", b"") if os.path.isdir(stem) else None

    def blocks(self, script: str, path: str, timestamp: Timestamp) -> list[Block]:
        """Those of the script that may build this entry."""
        if script not in self._blocks:
            self._blocks[script] = []
            with suppress(RecursionError, TooLong):
                self._blocks[script] = list(map(Block, Walk(self.source).passages_of(script)))
        return [block for block in self._blocks[script] if block.may_build(path, timestamp)]

    def calls(self, script: str, entry: Entry, stack: Sequence[Caller] = (), *, secret: bool) -> list[list[Digest]]:
        """The digests to keep for an entry. `stack` is that of its `urd.begin`, where that is known."""
        blocks, lines = self.blocks(script, entry.path, entry.timestamp), [(at.file, at.line) for at in stack]
        nearest = max((block.lies_on(lines) for block in blocks), default=0)
        found = [block.digests(entry.timestamp) for block in blocks if block.lies_on(lines) == nearest]
        if stack and not nearest:
            # The walk has not found the way that the script took, so all of the script counts.
            found = self._whole(script)
        return _guarded(found) if secret else found

    def have_changed(self, script: str, entry: Entry, kept: Sequence[Sequence[Digest]]) -> list[list[Digest]]:
        """The present digests, if the script would ask otherwise now. One that has dropped the entry says nothing."""
        now = [block.digests(entry.timestamp) for block in self.blocks(script, entry.path, entry.timestamp)]
        if self.is_taken_whole(kept):
            now = self._whole(script)
        if any(calls.startswith(_GUARDED) for calls, _ in kept):
            now = _guarded(now)
        is_kept = all(
            any(calls == new and (own == rows or "" in (own, rows)) for new, own in now) for calls, rows in kept
        )
        return [] if is_kept else now

    @staticmethod
    def is_taken_whole(kept: Sequence[Sequence[Digest]]) -> bool:
        return any(rows == _WHOLE for _, rows in kept)

    def _whole(self, script: str) -> list[list[Digest]]:
        return [[self._syntax_of(source[1]).digest, _WHOLE]] if (source := self.source(script)) else []


def _guarded(digests: list[list[Digest]]) -> list[list[Digest]]:
    """For calls that may spell out a password."""
    return [[_GUARDED + hash_secret(calls.encode(), salt=b"calls"), rows] for calls, rows in digests]
