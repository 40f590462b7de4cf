from accel.identity.code import Syntax as Syntax  # MOVED
from accel.identity.code import parse as parse  # MOVED
from accel.identity.code import read_syntax as read_syntax  # MOVED
