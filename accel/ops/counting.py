from accel.ops.chains import RowCounter as RowCounter  # MOVED
