"""Both ways of tracing: the kernel's, and the cautious one."""

import os
import signal
import time

import psutil
import pytest
from ways_of_reading import check_ways

from accel.base.errors import JobError
from accel.cache.freshness import freshness_now
from accel.cache.reasons import Kind

TRACINGS = ["kernel", "cautious"]


@pytest.mark.parametrize("tracing", TRACINGS)
def test_each_way_of_reading_is_seen(project, tracing):
    check_ways(project, tracing)
