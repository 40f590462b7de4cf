from accel.jobs.job import JobList as JobList  # MOVED
