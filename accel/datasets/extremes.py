from accel.datasets.types import extremes as extremes  # MOVED
