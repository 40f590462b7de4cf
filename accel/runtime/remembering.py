"""Remembering the pieces of a job's work."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from accel.base.parallel import ordered_map
from accel.identity.hashing import hash_record
from accel.identity.values import encode


def memoise_each(
    job: Any, step: str, inputs: Sequence[Any], compute: Callable[[int], Any], threads: int | None
) -> list[Any]:
    job.refuse_in_analysis("job.memoise")
    code = job.store.setup(job).code
    keys = [hash_record("memo", [code, step, encode(each)]) for each in inputs]
    missing = {}
    for index, key in enumerate(keys):
        if key not in job.memos and key not in missing:
            if found := job.daemon.call({"op": "memo", "key": key}):
                job.memos[key] = json.loads(found)
            else:
                missing[key] = index
    for key, value in zip(missing, ordered_map(compute, missing.values(), threads=threads), strict=True):
        job.memos[key] = json.loads(json.dumps(value))
    return [job.memos[key] for key in keys]
