"""What runs inside a job: stages, options and the job object."""
