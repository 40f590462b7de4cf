"""Going through the motions of a job, to no effect, while a worker waits for its task.

A forked process stops for a page fault wherever it first touches its memory, and those are half of a short job's time.
"""

import io
import json
import os
import time
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec

import msgpack

from accel.identity.hashing import hash_file
from accel.identity.installation import ACCEL_FOLDER
from accel.identity.values import decode, encode
from accel.methods.declarations import describe_method
from accel.methods.loader import compile_kept
from accel.runtime import pickling
from accel.runtime.injection import call_with

_METHOD = b"""
options = {'size': 1, 'names': ['a']}
def synthesis(job):
    return {name: 2 * len(job) for name in options}
"""


def rehearse(*, until: Callable[[], bool] = lambda: False) -> None:
    for _ in _steps():
        if until():
            return
        # The job that is running now goes first.
        os.sched_yield()


def _steps() -> Iterator[None]:
    yield
    msgpack.unpackb(msgpack.packb(dict(os.environ), unicode_errors="surrogatepass"), unicode_errors="surrogatepass")
    time.tzset()
    yield
    PathFinder.find_spec("rehearsed")
    method = module_from_spec(ModuleSpec("rehearsed", SourceFileLoader("rehearsed", __file__)))
    yield
    exec(compile_kept(_METHOD, "<rehearsal>"), vars(method))
    yield
    json.loads(json.dumps(decode(encode(describe_method(method)))))
    yield
    pickling.dump(call_with(method.synthesis, {"job": str}), io.BytesIO())
    yield
    with os.scandir(os.path.realpath(ACCEL_FOLDER)):
        hash_file(__file__)
