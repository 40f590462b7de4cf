from accel.datasets.skipping import Range as Range  # MOVED
