"""Methods that take a snapshot into their own earlier result, at a time that defaults to the build's start.

Such a method declares a runtime.option_types.Snapshot. The time is an option like any other, so no job is reused
for another time. But a call that only repeats the one that made its state is that very call, and so an unchanged
feed makes no new job.
"""

from collections.abc import Mapping

from accel.cache.freshness import Freshness
from accel.datasets.manifest import LATE_SNAPSHOT, load_manifest, split_dataset_id
from accel.identity.keys import GROUPS, Arguments, by_content, references
from accel.identity.values import Encoded, decode


def timed(
    arguments: Arguments, names: Mapping[str, str], module: str, started: Encoded, freshness: Freshness
) -> Arguments:
    """The arguments to build with. Without the option `timed_with`, the result needs no time."""
    if earlier := _repeated(arguments, names, module, freshness):
        return earlier
    options = arguments["options"]
    if options[names["time"]] is None and decode(options[names["timed_with"]]):
        return {**arguments, "options": {**options, names["time"]: started}}
    return arguments


def _repeated(arguments: Arguments, names: Mapping[str, str], module: str, freshness: Freshness) -> Arguments | None:
    """The call that made the state, if this one asks for nothing else."""
    store, time, state = freshness.store, names["time"], decode(arguments["datasets"][names["state"]])
    if not state or state.job in store.running:
        return None
    record = store.record(state.job)
    before = record.arguments
    if record.module != module or any(before[group].keys() != arguments[group].keys() for group in GROUPS):
        return None
    if not all(store.has_job(reference.job) for reference in references(before)):
        return None
    call = {group: dict(arguments[group]) for group in GROUPS}
    call["datasets"][names["state"]] = before["datasets"][names["state"]]
    # A snapshot that came too late to count says nothing about the same one now.
    if call["options"][time] is None and LATE_SNAPSHOT not in load_manifest(store, *split_dataset_id(state.id)).details:
        call["options"][time] = before["options"][time]
    content = freshness.content_of
    return call if all(by_content(call[g], content) == by_content(before[g], content) for g in GROUPS) else None
