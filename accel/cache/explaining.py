"""`ax why`: what made a job run, and whether it would have to run again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from accel.base.errors import AccelError
from accel.cache.freshness import Freshness, changed_names, code_changes
from accel.cache.stand_ins import upstream_jobs
from accel.identity.keys import GROUPS, Arguments, by_content
from accel.identity.packages import describe_upgrade
from accel.identity.reads import FILE
from accel.identity.values import Encoded, Reference, decode
from accel.identity.variables import variable_changes
from accel.store.record import Record
from accel.urd import index, notes
from accel.urd.database import Database

if TYPE_CHECKING:
    from accel.daemon.planning import Plan

_NEAR_MATCHES = 5
_MOST_COMPARED = 500
_LONGEST_VALUE = 120

# A call as sets of (name, value): its options, its inputs and its key. The first say most about which call it was.
_Traits = list[frozenset[tuple[str, str]]]


@dataclass(frozen=True)
class Cause:
    """`nearest` is None for a method's first job. `upstream` are the inputs and subjobs that differed."""

    job: str
    nearest: str | None
    differences: list[str]
    upstream: list[str]


class Explainer:
    def __init__(self, freshness: Freshness, database: Database) -> None:
        self._freshness = freshness
        self._store = freshness.store
        self._database = database
        self._own_reasons: dict[str, list[str]] = {}
        # Every link of a chain is compared with the same hundreds of jobs.
        self._has_job = cache(self._store.has_job)
        self._jobs_of_method = cache(partial(index.jobs_of_method, database))
        self._jobs_by_options: dict[str, list[str]] = {}
        self._job_traits: dict[str, _Traits] = {}
        self._holders: Counter[tuple[str, str]] = Counter()
        # Whether the last `stale_reasons` met an outside source, whose present state only a build can learn.
        self.asks_outside = False

    def causes(self, job: str) -> list[Cause]:
        """The job's cause, then those of the inputs that differed, and so on back to the source."""
        found: dict[str, Cause] = {}
        pending = [job]
        for current in pending:
            if current not in found and self._store.has_job(current):
                found[current] = self.cause(self._store.record(current))
                pending += found[current].upstream
        return list(found.values())

    def cause(self, record: Record) -> Cause:
        """How the job differs from the most similar earlier job of its method."""
        alike = self._compared(self._jobs_with_options(record.method, record.arguments), before=record.id)
        earlier = alike or self._compared(self._jobs_of_method(record.method), before=record.id)
        if not earlier:
            return Cause(record.id, None, [], [])
        nearest = self._store.record(self._nearest(record.id, earlier))
        differences = [
            *code_changes(nearest, record.modules, record.packages),
            *self._call_differences(nearest, record.arguments, record.named_files),
            *self._run_time_differences(nearest, record),
        ]
        if not differences and nearest.key == record.key:
            differences = list(self._freshness.substitution_reasons(nearest, record.inputs, set()))
        if not differences and (lost := upstream_jobs(nearest) - upstream_jobs(record)):
            differences = [f"it followed its inputs to {min(lost)}, and they lead to another job now"]
        if not differences and record.always_run and nearest.content != record.content:
            differences = ["its outside source gave other content"]
        elif not differences and record.has_secrets and nearest.key != record.key:
            differences = ["a password or token in its options changed"]
        known = {self._content(reference) for reference in nearest.inputs}
        # With other options this is another call, not a rebuild, and its inputs' history explains nothing.
        upstream = [reference.job for reference in record.inputs if alike and self._content(reference) not in known]
        upstream += [subjob for subjob, made in record.subjobs.items() if made]
        fallback = "it was retired" if not self._store.is_reusable(nearest.id) else "nothing: it was built by force"
        return Cause(record.id, nearest.id, differences or [fallback], list(dict.fromkeys(upstream)))

    def near_matches(self, plan: Plan) -> dict[str, list[str]]:
        """For a call that has no job yet, the most similar jobs and why each will not do."""
        wanted = self._traits(plan.arguments, plan.key)
        jobs = sorted(
            self._similar(plan.method, plan.arguments), key=lambda job: _distance(wanted, self._traits_of(job))
        )
        return {
            record.id: [
                *code_changes(record, plan.code.modules, plan.code.packages),
                *self._call_differences(record, plan.arguments, plan.named_files),
                *self._freshness.run_time_reasons(record),
            ]
            or list(self._freshness.substitution_reasons(record, plan.inputs, set()))
            or [f"it followed its inputs to {job}, which may be replaced" for job in sorted(upstream_jobs(record))[:1]]
            or ["it asks an outside source on every build" if record.always_run else "it was retired"]
            for record in map(self._store.record, jobs[:_NEAR_MATCHES])
        }

    def stale_reasons(self, record: Record) -> list[str]:
        """Its own reasons, and those of the jobs that it was built from. Empty if it is current."""
        reasons = list(self._reasons_of(record))
        self.asks_outside = record.always_run
        seen = {record.id}
        pending = [record]
        current = set() if reasons else {_sighting(record)}
        for link in pending:
            for job in (reference.job for reference in link.inputs if reference.job not in seen):
                seen.add(job)
                if not self._store.has_job(job):
                    reasons.append(f"input {job} is gone")
                    continue
                source = self._standing_for(self._store.record(job))
                if not self._reasons_of(source):
                    current.add(_sighting(source))
                # Behind a current snapshot of the same source, an earlier one is history, kept on purpose.
                elif _sighting(source) not in current or not self._store.is_reusable(job):
                    reasons += (f"input {job}: {reason}" for reason in self._reasons_of(source))
                self.asks_outside |= source.always_run
                pending.append(source)
        return reasons

    def _reasons_of(self, record: Record) -> list[str]:
        if record.id not in self._own_reasons:
            self._own_reasons[record.id] = list(self._freshness.stale_reasons(record))
            latest = record.always_run and notes.read_note(self._database, record.key)
            if latest and self._store.has_job(latest) and self._store.record(latest).content != record.content:
                self._own_reasons[record.id].append(f"its outside source last gave {latest}")
        return self._own_reasons[record.id]

    def _standing_for(self, record: Record) -> Record:
        """A stale input does no harm once it has been rebuilt with the same output."""
        if not self._reasons_of(record):
            return record
        similar = map(self._store.record, self._similar(record.method, record.arguments))
        twins = (other for other in similar if other.content == record.content)
        return next((twin for twin in twins if not self._reasons_of(twin)), record)

    def _similar(self, method: str, arguments: Arguments) -> list[str]:
        alike = self._jobs_with_options(method, arguments)
        return self._compared(list(dict.fromkeys([*alike, *self._jobs_of_method(method)])))

    def _jobs_with_options(self, method: str, arguments: Arguments) -> list[str]:
        call = repr([method, arguments["options"]])
        if call not in self._jobs_by_options:
            self._jobs_by_options[call] = index.jobs_with_options(self._database, method, arguments)
        return self._jobs_by_options[call]

    def _compared(self, newest_first: list[str], *, before: str | None = None) -> list[str]:
        start = newest_first.index(before) + 1 if before in newest_first else 0
        return list(filter(self._has_job, newest_first[start : start + _MOST_COMPARED]))

    def _nearest(self, job: str, others: list[str]) -> str:
        """Ties go to the newest, which is the first."""
        wanted, candidates = self._traits_of(job), list(map(self._traits_of, others))
        # Each differs at least in the values that this job alone has, so the search usually ends at once.
        least = [sum(self._holders[trait] == 1 for trait in traits) for traits in wanted]
        distances = []
        for candidate in candidates:
            distances.append(_distance(wanted, candidate))
            if distances[-1] == least:
                break
        return others[distances.index(min(distances))]

    def _traits_of(self, job: str) -> _Traits:
        if job not in self._job_traits:
            record = self._store.record(job)
            self._job_traits[job] = self._traits(record.arguments, record.key)
            self._holders.update(chain(*self._job_traits[job]))
        return self._job_traits[job]

    def _traits(self, arguments: Arguments, key: str) -> _Traits:
        options, *inputs = (
            [(f"{group}.{name}", text) for name, text in self._texts(arguments[group]).items()] for group in GROUPS
        )
        return [frozenset(options), frozenset(chain(*inputs)), frozenset([("key", key)])]

    def _content(self, reference: Reference) -> str:
        try:
            return self._freshness.content_of(reference)
        except AccelError:
            return reference.id

    def _texts(self, values: Mapping[str, Encoded]) -> dict[str, str]:
        # As text, because 1, 1.0 and True are equal in Python and not in a key.
        return {name: repr(value) for name, value in by_content(values, self._content).items()}

    def _call_differences(self, old: Record, arguments: Arguments, named_files: Mapping[str, str]) -> Iterator[str]:
        for group in GROUPS:
            before, after = old.arguments[group], arguments[group]
            for name in changed_names(self._texts(before), self._texts(after)):
                label = "option" if group == "options" else "input"
                yield f"{label} {name} changed from {_shown(before, name)} to {_shown(after, name)}"
        for place in sorted(old.named_files.keys() & named_files.keys()):
            if old.named_files[place] != named_files[place]:
                yield f"file {self._freshness.places.path(place)} changed"

    def _run_time_differences(self, old: Record, new: Record) -> Iterator[str]:
        for name in old.settings.keys() & new.settings.keys():
            if old.settings[name] != new.settings[name]:
                yield f"{name} changed from {old.settings[name]} to {new.settings[name]}"
        yield from variable_changes(old.variables, new.variables)
        for name in changed_names(old.indirect_packages, new.indirect_packages) if old.key == new.key else ():
            yield describe_upgrade(name, old.indirect_packages.get(name), new.indirect_packages.get(name))
        now = {(kind, place): state for kind, place, state in new.reads}
        now |= {(FILE, place): state for place, state in new.named_files.items()}
        for kind, place, state in old.reads:
            if reason := self._freshness.describe_change(kind, place, state, now.get((kind, place), state)):
                yield reason
        if old.key == new.key:
            yield from (f"it needed another subjob, {job}" for job in new.subjobs if job not in old.subjobs)


def _distance(one: _Traits, other: _Traits) -> list[int]:
    return [len({name for name, _ in ours ^ theirs}) for ours, theirs in zip(one, other, strict=True)]


def _sighting(record: Record) -> str:
    """Equal for jobs that only read the same places in the same way, whatever they found there."""
    inputs = {**record.arguments["datasets"], **record.arguments["jobs"]}
    if any(value for name, value in inputs.items() if name != "previous"):
        return record.id
    places = sorted({*record.named_files, *(place for _, place, _ in record.reads)})
    return repr([record.code, record.arguments["options"], record.settings, places])


def _shown(values: Mapping[str, Encoded], name: str) -> str:
    if values.get(name) is None:
        return "nothing"
    value: Any = decode(values[name], lambda reference: reference.id.removesuffix("/default"))
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
