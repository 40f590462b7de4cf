"""`ax why`: what made a job run, and whether it would have to run again."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from accel.cache.freshness import Freshness, is_untraced
from accel.cache.intact import changed_files
from accel.cache.planning import Plan
from accel.cache.reasons import Kind, Reason, package_changes, read_changes, setting_changes, variable_changes
from accel.cache.stand_ins import upstream_jobs
from accel.identity.reads import FILE
from accel.identity.values import GROUPS, Arguments
from accel.store.record import Record
from accel.urd import index
from accel.urd.caches import read_note

_NEAR_MATCHES = 5
_MOST_COMPARED = 500

# A call as sets of (name, value): its options, its inputs and its key. The first say most about which call it was.
_Traits = list[frozenset[tuple[str, str]]]


class Cause(NamedTuple):
    """`nearest` is None for a method's first job. `upstream` are the inputs and subjobs that differed."""

    job: str
    nearest: str | None
    differences: list[Reason]
    upstream: list[str]


class Outlook(NamedTuple):
    """No `reasons` means up to date, as far as can be told: only a build learns the state of an outside source."""

    reasons: list[Reason]
    asks_outside: bool


class Explainer:
    def __init__(self, freshness: Freshness) -> None:
        self._freshness = freshness
        self._store = freshness.store
        self._database = freshness.planner.database
        # Every link of a chain is compared with the same hundreds of jobs.
        self._has_job = cache(self._store.has_job)
        self._jobs_of_method = cache(partial(index.jobs_of_method, self._database))
        self._jobs_by_options: dict[str, list[str]] = {}
        self._job_traits: dict[str, _Traits] = {}
        self._holders: Counter[tuple[str, str]] = Counter()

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
            *self._freshness.differences_in_key(nearest, record),
            *self._run_time_differences(nearest, record),
        ]
        content = self._freshness.content_of
        known = set(map(content, nearest.inputs))
        # With other options this is another call, not a rebuild, and its inputs' history explains nothing.
        upstream = [reference.job for reference in record.inputs if alike and content(reference) not in known]
        upstream += [subjob for subjob, made in record.subjobs.items() if made]
        differences = differences or self._hidden_differences(nearest, record)
        return Cause(record.id, nearest.id, differences, list(dict.fromkeys(upstream)))

    def near_matches(self, plan: Plan) -> dict[str, list[Reason]]:
        """For a call that no job answers, the most similar jobs and why each will not do."""
        wanted = self._traits(plan.arguments, plan.key)
        jobs = sorted(
            self._similar(plan.method, plan.arguments), key=lambda job: _distance(wanted, self._traits_of(job))
        )
        return {
            record.id: list(dict.fromkeys(self._freshness.reasons(record, plan))) or [Reason(Kind.ASKS_SOURCE)]
            for record in map(self._store.record, jobs[:_NEAR_MATCHES])
        }

    def outlook(self, record: Record) -> Outlook:
        """The job's own reasons, and those of the jobs that it was built from."""
        reasons, asks_outside = self._reasons_of(record), record.always_run
        seen = {record.id}
        pending = [record]
        current = set() if reasons else {_sighting(record)}
        for link in pending:
            for job in (reference.job for reference in link.inputs if reference.job not in seen):
                seen.add(job)
                if not self._store.has_job(job):
                    reasons.append(Reason(Kind.INPUT_GONE, job))
                    continue
                source = self._standing_for(self._store.record(job))
                if not (found := self._reasons_of(source)):
                    current.add(_sighting(source))
                # Behind a current snapshot of the same source, an earlier one is history, kept on purpose.
                elif _sighting(source) not in current or not self._store.is_reusable(job):
                    reasons += (reason.through("input", job) for reason in found)
                asks_outside |= source.always_run
                pending.append(source)
        return Outlook(reasons, asks_outside)

    def _reasons_of(self, record: Record) -> list[Reason]:
        reasons = list(self._freshness.reasons_of(record.id))
        latest = record.always_run and read_note(self._database, record.key)
        if latest and self._has_job(latest) and self._store.record(latest).content != record.content:
            reasons.append(Reason(Kind.SOURCE_MOVED_ON, latest))
        return reasons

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
            [(f"{group}.{name}", text) for name, text in self._freshness.as_in_key(arguments[group]).items()]
            for group in GROUPS
        )
        return [frozenset(options), frozenset(chain(*inputs)), frozenset([("key", key)])]

    def _run_time_differences(self, old: Record, new: Record) -> Iterator[Reason]:
        if is_untraced(old) and not is_untraced(new):
            yield Reason(Kind.UNTRACED)
        if old.time_zone and old.time_zone != new.time_zone:
            yield Reason(Kind.TIME_ZONE, before=old.time_zone, after=new.time_zone)
        if old.day and new.day and old.day != new.day:
            yield Reason(Kind.DATE, before=old.day[0])
        yield from setting_changes(old.settings, new.settings)
        yield from variable_changes(old.variables, new.variables)
        if old.key == new.key:
            yield from package_changes(old.indirect_packages, new.indirect_packages)
        now = {(how, place): state for how, place, state in new.reads}
        now |= {(FILE, place): state for place, state in new.named_files.items()}
        places = self._freshness.planner.places
        for how, place, state in old.reads:
            yield from read_changes(how, places.path(place), state, now.get((how, place), state))
        if old.key == new.key:
            yield from (Reason(Kind.OTHER_SUBJOB, job) for job in new.subjobs if job not in old.subjobs)

    def _hidden_differences(self, old: Record, new: Record) -> list[Reason]:
        """For two jobs whose records show the same code, arguments and reads."""
        if old.key == new.key and (objections := list(self._freshness.stand_ins.objections(old, new.inputs))):
            return objections
        if lost := upstream_jobs(old) - upstream_jobs(new):
            return [Reason(Kind.LED_ELSEWHERE, min(lost))]
        if new.always_run and old.content != new.content:
            return [Reason(Kind.SOURCE_CHANGED)]
        if new.has_secrets and old.key != new.key:
            return [Reason(Kind.SECRET)]
        if altered := list(changed_files(self._store, old, self._freshness.planner.caches)):
            return [Reason(Kind.ALTERED, path) for path in altered]
        return [Reason(Kind.FORCED if self._store.is_reusable(old.id) else Kind.RETIRED)]


def _distance(one: _Traits, other: _Traits) -> list[int]:
    return [len({name for name, _ in ours ^ theirs}) for ours, theirs in zip(one, other, strict=True)]


def _sighting(record: Record) -> str:
    """Equal for jobs that only read the same places in the same way, whatever they found there."""
    inputs = {**record.arguments["datasets"], **record.arguments["jobs"]}
    if any(value for name, value in inputs.items() if name != "previous"):
        return record.id
    places = sorted({*record.named_files, *(place for _, place, _ in record.reads)})
    return repr([record.code, record.arguments["options"], record.settings, places])
