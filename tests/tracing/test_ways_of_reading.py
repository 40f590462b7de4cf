"""Both ways of tracing: the kernel's, and the cautious one."""

import pytest
from seeds import IS_LONG_RUN
from ways_of_reading import IN_PYTHON, all_ways, check_ways

TRACINGS = ["kernel", "cautious"]
SIGNS = ["arrow", "sqlite_attach", "ctypes", "subprocess", "system", "spawn", "outside", "outside_sqlite"]


@pytest.mark.parametrize("tracing", TRACINGS)
def test_each_way_of_reading_is_seen(project, tracing):
    # Without the kernel, all native ways come down to one of a few signs.
    quick = {"kernel": all_ways("kernel").keys() - {"joblib"}, "cautious": [*IN_PYTHON, *SIGNS]}
    check_ways(project, tracing, None if IS_LONG_RUN else quick[tracing])
