from accel.runtime.stages import call_with as call_with  # MOVED
