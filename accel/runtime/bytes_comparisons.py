from accel.datasets.porting import refuse_bytes_comparisons as refuse_bytes_comparisons  # MOVED
