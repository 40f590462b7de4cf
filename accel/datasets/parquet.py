from accel.datasets.parts import decode as decode  # MOVED
from accel.datasets.parts import encode as encode  # MOVED
from accel.datasets.parts import layout_of as layout_of  # MOVED
