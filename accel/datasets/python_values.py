from accel.datasets.iterating import python_values as python_values  # MOVED
