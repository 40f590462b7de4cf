from accel.identity.reads import EVERY_VARIABLE as EVERY_VARIABLE  # MOVED
from accel.identity.reads import variable_states as variable_states  # MOVED
