"""Making a job's record from what its worker reported."""

import os
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from accel.base.channel import Message
from accel.base.errors import InputError
from accel.cache.planning import Plan, Planner
from accel.identity.code import Code
from accel.identity.credentials import hide_within
from accel.identity.files import changed_while_read, signature_of
from accel.identity.hashing import Digest
from accel.identity.installation import is_standard
from accel.identity.keys import possible_filenames
from accel.identity.packages import Versions, indirect_versions, is_installed
from accel.identity.reads import ENTRY, FILE, WROTE, settle_reads
from accel.identity.variables import variable_states
from accel.store.record import Record, Setup, plain_fields
from accel.tracing.glances import IMPORTED, VARIABLE
from accel.tracing.native_reads import native_reads
from accel.tracing.watcher import LOOKED, SETTING


def make_record(
    planner: Planner,
    plan: Plan,
    setup: Setup,
    outcome: Message,
    *,
    subjobs: Mapping[str, bool],
    memos: Mapping[Digest, bool],
    passed_on: Collection[str],
    asked: bool,
    environment: Mapping[str, str],
) -> Record:
    """Raises InputError if a file changed under the job. `passed_on` are the secrets that its subjobs were given."""
    for path, signature in plan.signatures.items():
        if signature_of(path) != signature:
            raise InputError(changed_while_read(path))
    events = outcome["events"]
    looks = {(job, facet) for what, job, facet in events if what == LOOKED}
    # A subjob's inputs came through this job, so what it saw of them counts here too.
    looks.update((job, facet) for subjob in subjobs for job, facet in planner.store.record(subjob).looks)
    settings = {name for what, name, _ in events if what == SETTING}
    settings |= {"slices"} if (setup.id, "slices") in looks else set()
    # What is asked on every build may change under the job, and says nothing about whether it can be reused.
    events = [] if plan.always_run else events
    read = [event for event in events if event[0] not in (LOOKED, SETTING, VARIABLE, IMPORTED)]
    options = setup.arguments["options"]
    if passed_on:
        options = {name: hide_within(value, passed_on) for name, value in options.items()}
    ended = time.time()
    return Record(
        **plain_fields(replace(setup, arguments={**setup.arguments, "options": options})),
        ended=ended,
        exectime=outcome["exectime"] | {"total": ended - setup.started},
        settings={name: planner.store.setting(name) for name in sorted(settings)},
        reads=[] if plan.always_run else _reads(planner, plan, setup, read),
        looks=sorted([job, facet] for job, facet in looks if job != setup.id and job not in subjobs),
        subjobs=dict(subjobs),
        memos=dict(memos),
        files=outcome["files"],
        registered=outcome["registered"],
        datasets=outcome["datasets"],
        always_run=asked or any(planner.store.record(subjob).always_run for subjob in subjobs),
        has_secrets=bool(plan.secrets) or options != setup.arguments["options"],
        variables=variable_states({name for what, name, _ in events if what == VARIABLE}, environment),
        indirect_packages=_indirect_packages(
            plan.code,
            {name for what, name, _ in events if what == IMPORTED},
            outcome["preloaded"],
            may_hold_tables=bool(plan.inputs or subjobs or any(job != setup.id for job, _ in looks)),
        ),
    )


def _indirect_packages(code: Code, imported: set[str], preloaded: list[str], *, may_hold_tables: bool) -> Versions:
    """Nobody sees the import of a module that was loaded already, so each that the job may have used counts."""
    if is_standard(code.module):
        # Its bytes rest on the packages in its key, but it may run a user's module.
        return indirect_versions((), imported - code.modules.keys(), preloaded)
    if "importlib" in code.imported:
        imported = imported.union(filter(is_installed, preloaded))
    elif "pandas" in preloaded and (may_hold_tables or "pyarrow" in code.installed):
        # Any Arrow table has `to_pandas`.
        imported = imported | {"pandas"}
    return indirect_versions(code.installed, imported - code.modules.keys(), preloaded)


def _reads(planner: Planner, plan: Plan, setup: Setup, events: list[list[str]]) -> list[list[str]]:
    started_ns, caches = int(setup.started * 1e9), planner.caches
    reads = settle_reads(events, started_ns, caches)
    written = [path for what, path, _ in events if what == WROTE]
    seen = {*reads, *((FILE, path) for path in (*plan.signatures, *written))}
    reads |= native_reads(plan.code.sources.values(), seen, planner.store.project.input, started_ns, caches)
    if not reads:
        return []
    places = planner.places
    # Code that spells out the project's path goes on reading there after the project is copied.
    spelled_out = places.spelled_out_in(
        [*plan.code.sources.values(), *map(os.fsencode, possible_filenames(plan.arguments))]
    )
    return [
        [kind, path if spelled_out else places.place(path), state]
        for (kind, path), state in reads.items()
        # A file's content says all that its size would.
        if path not in plan.signatures and not (kind == ENTRY and (FILE, path) in reads)
    ]
