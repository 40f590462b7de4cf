from accel.runtime.stages import StageFailed as StageFailed  # MOVED
