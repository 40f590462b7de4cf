"""Both ways of tracing: the kernel's, and the cautious one."""

import pytest
from ways_of_reading import check_ways

TRACINGS = ["kernel", "cautious"]


@pytest.mark.parametrize("tracing", TRACINGS)
def test_each_way_of_reading_is_seen(project, tracing):
    check_ways(project, tracing)
