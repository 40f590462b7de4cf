"""Reaching the running job from code that is not handed it. Every command imports this, so it imports no runtime."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from accel.datasets.dataset import Dataset, running_job

if TYPE_CHECKING:
    from accel.runtime.running_job import RunningJob


def current_job(purpose: str) -> "RunningJob":
    """Outside a method, an error that names the `purpose`."""
    return cast("RunningJob", running_job(purpose))


@contextmanager
def dummy_status(text: str) -> Iterator[Callable[[str], None]]:
    """Takes the place of `status` where nothing should be shown."""
    yield lambda text: None


@contextmanager
def status(text: str) -> Iterator[Callable[[str], None]]:
    """Show `text` in `ax run` and `ax status` while the block runs. Yields a function that replaces it."""
    with current_job("status").activity.status(text) if Dataset.host else dummy_status(text) as update:
        yield update
