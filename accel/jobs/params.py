from accel.jobs.job import revive_arguments as revive_arguments  # MOVED
