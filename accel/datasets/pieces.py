from accel.datasets.combining import Columns
from accel.datasets.combining import rows_in as rows_in  # MOVED
from accel.datasets.combining import stacked as stacked  # MOVED

Piece = Columns  # OLD: use combining.Columns
