from accel.datasets.types import contiguous as contiguous  # MOVED
from accel.datasets.types import is_text as is_text  # MOVED
from accel.datasets.types import value_type as value_type  # MOVED
from accel.datasets.types import without_dictionary as without_dictionary  # MOVED
