from accel.urd.index import is_indexed as is_indexed  # MOVED
from accel.urd.index import kept_jobs as kept_jobs  # MOVED
from accel.urd.index import require_jobs as require_jobs  # MOVED
