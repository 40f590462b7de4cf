from accel.datasets.sorting import Order as Order  # MOVED
from accel.datasets.sorting import sorted_tables as sorted_tables  # MOVED
