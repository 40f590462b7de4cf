from accel.urd.caches import read_note as read_note  # MOVED
from accel.urd.caches import write_note as write_note  # MOVED
