"""Whether a job can be reused and why not, and keeping the store sound."""
