from accel.methods.catalogue import compile_kept as compile_kept  # MOVED
from accel.methods.catalogue import import_from_source as import_from_source  # MOVED
