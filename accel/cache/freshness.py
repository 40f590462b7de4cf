"""Whether a finished job is still what a clean build would give. Each decision yields its reasons."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self

from accel.base.errors import AccelError, NoSuchJobError
from accel.datasets.manifest import load_manifest, no_such_dataset, split_dataset_id
from accel.identity.code import Code, read_code
from accel.identity.files import ABSENT
from accel.identity.hashing import Digest
from accel.identity.keys import GROUPS, by_content
from accel.identity.packages import describe_upgrade, version_changes
from accel.identity.reads import CTIME, FILE, LISTING, MTIME, UNSTEADY, UPLOAD_FOLDER, Places, current_state
from accel.identity.values import Reference
from accel.identity.variables import variable_changes, variable_states
from accel.methods.catalogue import find_method
from accel.store.record import Record
from accel.store.store import Store
from accel.urd.caches import Caches

# The record's field behind each facet of params that is not one of the groups of arguments.
_FACET_FIELDS = {
    "content": "content",
    "identity": "id",
    "method": "method",
    "package": "module",
    "hash": "code",
    "caption": "caption",
    "slices": "project_slices",
    "seed": "key",
    "versions": "packages",
}


def changed_names(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The names that were added, removed or modified."""
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def code_changes(record: Record, modules: Mapping[str, Digest], packages: Mapping[str, str]) -> Iterator[str]:
    for name in changed_names(record.modules, modules):
        change = "changed" if name in modules and name in record.modules else "is no longer imported"
        yield f"module {name} {change if name in record.modules else 'is newly imported'}"
    for name in changed_names(record.packages, packages):
        yield describe_upgrade(name, record.packages.get(name), packages.get(name))


class Freshness:
    def __init__(self, store: Store, caches: Caches) -> None:
        self.store = store
        self.caches = caches
        self.places = Places(store.project)
        self._code: dict[str, Code] = {}
        self._environment: Mapping[str, str] = os.environ

    def within(self, environment: Mapping[str, str]) -> Self:
        """As a build with those variables would judge, and not this process."""
        view = copy(self)
        view._environment = environment
        return view

    def code_of(self, method: str) -> Code:
        """The method's code as it is now."""
        module = find_method(self.store.project, method)
        code = self._code.get(module)
        if code is None or not code.is_current():
            code = self._code[module] = read_code(module, self.store.project.root, self.caches.syntax_of)
        return code

    def content_of(self, reference: Reference) -> Digest:
        job, name = split_dataset_id(reference.id)
        if setup := self.store.running.get(job):
            # A subjob's input. Its parent's files may still change, so no other job has that content.
            is_dataset = reference.kind == "dataset"
            return load_manifest(self.store, job, name).digest if is_dataset else f"{job} {setup.started}"
        record = self.store.record(job)
        if reference.kind != "dataset":
            return self.store.chain_content(job)
        if name not in record.datasets:
            raise no_such_dataset(self.store, job, name)
        return record.datasets[name]

    def stale_reasons(self, record: Record) -> Iterator[str]:
        """Why the same call would not reuse this job now. The state of its input jobs is not considered."""
        if not self.store.is_reusable(record.id):
            yield "it was retired as damaged"
        try:
            code = self.code_of(record.method)
        except AccelError as error:
            yield str(error)
            return
        if code.digest != record.code:
            yield from code_changes(record, code.modules, code.packages)
        yield from self._changed_reads([FILE, place, state] for place, state in record.named_files.items())
        yield from self.run_time_reasons(record)

    def run_time_reasons(self, record: Record) -> Iterator[str]:
        """Like `stale_reasons`, for only what is not in the job's key."""
        for name, value in record.settings.items():
            if value != self.store.setting(name):
                yield f"{name} changed from {value} to {self.store.setting(name)}"
        yield from variable_changes(record.variables, variable_states(record.variables, self._environment))
        yield from version_changes(record.indirect_packages)
        yield from self._changed_reads(record.reads)
        for subjob in record.subjobs:
            if not self.store.is_reusable(subjob):
                yield f"subjob {subjob} is gone or retired"
            else:
                yield from (f"subjob {subjob}: {reason}" for reason in self.stale_reasons(self.store.record(subjob)))

    def _changed_reads(self, reads: Iterable[Sequence[str]]) -> Iterator[str]:
        for kind, place, state in reads:
            now = current_state(kind, self.places.path(place), self.caches)
            if reason := self.describe_change(kind, place, state, now):
                yield reason

    def describe_change(self, kind: str, place: str, before: str, after: str) -> str | None:
        if before == UNSTEADY:
            return f"{self.places.path(place)} did not hold still while the job ran"
        if before == after or (after == ABSENT and f"/{UPLOAD_FOLDER}" in place):
            return None
        change = "is gone" if after == ABSENT else "has appeared" if before == ABSENT else "changed"
        if kind in (MTIME, CTIME) and change == "changed":
            change = f"has another {kind}"
        return f"{'directory' if kind == LISTING else 'file'} {self.places.path(place)} {change}"

    def substitution_reasons(self, record: Record, inputs: Sequence[Reference], whole: set[str]) -> Iterator[str]:
        """Why the job cannot stand for one whose `inputs` have the same content under other ids.

        `whole` holds jobs whose lineage is known to be in the store, and grows.
        """
        for before, now in zip(record.inputs, inputs, strict=True):
            if split_dataset_id(before.id)[1] != split_dataset_id(now.id)[1] and [before.job, "name"] in record.looks:
                yield f"it looked at the name of {before.id}, and the new input is {now.id}"
        pairs = [(old.job, new.job) for old, new in zip(record.inputs, inputs, strict=True)]
        if all(old == new for old, new in pairs):
            return
        if missing := self._missing_ancestor(record, whole):
            yield f"{missing}, which it was built from, is gone or retired"
            return
        for job, facet in record.looks:
            counterparts = [new for old, new in pairs if old == job]
            if not counterparts:
                yield f"it looked at {job}, which it reached through an input that has another id now"
            elif facet != "name" and any(new != job and not self._look_alike(job, new, facet) for new in counterparts):
                yield f"it looked at the {facet} of {job}, and the new input differs there"

    def _look_alike(self, old: str, new: str, facet: str) -> bool:
        def view(job: str) -> Any:
            record = self.store.record(job)
            if facet in GROUPS:
                return by_content(record.arguments[facet], self.content_of)
            if facet == "details":
                manifests = (load_manifest(self.store, job, name) for name in sorted(record.datasets))
                return [(manifest.details, manifest.lines) for manifest in manifests]
            return getattr(record, _FACET_FIELDS[facet])

        try:
            return repr(view(old)) == repr(view(new))
        except NoSuchJobError:
            return False

    def _missing_ancestor(self, record: Record, whole: set[str]) -> str | None:
        visited = {record.id}
        pending = [record]
        for link in pending:
            for job in {reference.job for reference in link.inputs}.union(link.subjobs) - visited - whole:
                if not self.store.is_reusable(job):
                    return job
                visited.add(job)
                pending.append(self.store.record(job))
        whole |= visited
        return None
