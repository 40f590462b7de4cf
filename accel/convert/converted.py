from accel.convert.converter import remembered as remembered  # MOVED
