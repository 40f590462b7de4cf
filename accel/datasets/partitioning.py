from accel.datasets.slicing import slice_of as slice_of  # MOVED
from accel.datasets.slicing import slice_of_value as slice_of_value  # MOVED
